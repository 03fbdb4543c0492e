"""The long-running processes: the worker, the link, the edges and the API."""
