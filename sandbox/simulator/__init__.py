"""The SPI simulator. It shares the XML codec with the cabine, and none of its rules."""
