"""The lane's network I/O, at least once. Whatever an edge learns, it writes back to a stage."""
