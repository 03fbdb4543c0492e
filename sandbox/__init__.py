"""A whole Pix system on loopback: Kafka, the SPI simulator, a demo core, load, drills and the auditor."""
