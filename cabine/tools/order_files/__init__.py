"""Reads orders from the files that people make: CSV, Excel and JSON Lines."""
