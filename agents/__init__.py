"""The stages and edges of a lane. Start at topology.py."""
