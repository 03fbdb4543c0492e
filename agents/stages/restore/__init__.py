"""What a second site takes from the mirror of a lost one. docs/recovery.md has the procedure."""
