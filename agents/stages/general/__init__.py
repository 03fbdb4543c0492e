"""The general stage: all that is not a payment."""
