"""What every stage is built from."""
