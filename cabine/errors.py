class UserError(Exception):
    """Whoever ran the command must act, and the text says how. It is shown without a traceback."""
