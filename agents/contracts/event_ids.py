"""The `event_id` by which a consumer tells a repeat of a record from a new one."""

from hashlib import sha256


def event_id(content: bytes) -> str:
    """The same content always gives the same id."""
    return sha256(content).hexdigest()[:32]
