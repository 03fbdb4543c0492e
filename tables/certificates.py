"""The messages that wait for a certificate of BCB's which the lane lacks."""

from cabine.pix.time import Instant
from cabine.pix.transfers import Stored
from cabine.streams.rows import NEVER
from cabine.tables.declaration import DeclaredTable


class MissingCertificate(Stored):
    issuer: str
    serial: str
    # How many messages wait for it, and how many of them no alert has counted.
    messages: int = 0
    untold: int = 0
    last_used_at: Instant = 0
    alerted_at: Instant = 0
    look_at: Instant = NEVER


class Untrusted(Stored, tag=True):
    """A parked message, as the inbox got it, and the certificate that it names."""

    issuer: str
    serial: str
    parked_id: str
    key: str
    data: bytes
    resource_id: str
    received_at: Instant


class Certificates:
    # By a hash of the issuer and serial; and by that and the message's number.
    missing_certificates = DeclaredTable("certificate", MissingCertificate, due_at=lambda row, _: row.look_at)
    untrusted = DeclaredTable("untrusted", Untrusted)
