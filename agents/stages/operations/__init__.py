"""The operations stage: each payment and return from its first record to its outcome."""
