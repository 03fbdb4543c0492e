"""The edges that talk to BCB: ICOM's two channels, and ARQ's files."""
