"""The inbox stage: all that comes from the SPI, and from the link."""
