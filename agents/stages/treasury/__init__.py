"""The treasury stage: what holds for the whole lane. All its records have one routing key."""
