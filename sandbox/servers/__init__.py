"""Fetches, starts and ends the local programs that a sandbox needs."""
