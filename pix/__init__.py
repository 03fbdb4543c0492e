"""The rules of Pix. No I/O: time is always an argument."""
