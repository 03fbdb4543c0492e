"""The settings, and the keys, certificates and clients that are built from them."""
