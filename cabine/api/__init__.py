"""The HTTP API. Its routes are thin: the service layer decides."""
