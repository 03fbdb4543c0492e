"""What people run: the command line, the settings, and the processes built from them."""
