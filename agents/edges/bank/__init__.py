"""The edges that call the bank's own services."""
