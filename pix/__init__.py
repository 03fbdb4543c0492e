"""Every decision about a Pix. No I/O: time is always an argument."""
