"""What the one-off commands do. `cabine.cli` only parses their options, and prints."""
