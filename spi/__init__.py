"""The SPI's wire: ISO 20022 messages, their signature, and the ICOM client."""
