"""Brings back the messages that were parked for want of BCB's certificate, once the lane has it."""

from hashlib import sha256

from msgspec.structs import asdict

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Arrived
from cabine.pix.time import HOUR, MINUTE, SECOND, Instant
from cabine.spi.signature import UnknownCertificate
from cabine.streams.lane import Refused
from cabine.streams.parking import PARKED
from cabine.tables import Tables
from cabine.tables.certificates import MissingCertificate, Untrusted

_ALERT_EVERY_MS = 10 * MINUTE
_MESSAGES_AT_ONCE = 100


def park(task: Task, key: str, arrived: Arrived, error: UnknownCertificate) -> None:
    """Parks a message of the inbox's, and has a copy wait for its certificate."""
    parked = task.processor.park(topics.inbox, key, arrived, Refused(error.cause, str(error)))
    message = Untrusted(error.issuer, error.serial, parked.id, key, **asdict(arrived))
    task.emit(topics.general, sha256(f"{error.issuer} {error.serial}".encode()).hexdigest()[:24], message)


@topology.general.on(Untrusted)
def keep(task: Task, key: str, message: Untrusted) -> None:
    missing = task.tables.missing_certificates.find(key) or MissingCertificate(message.issuer, message.serial)
    task.tables.untrusted[f"{key}/{missing.messages}"] = message
    missing.messages += 1
    missing.untold += 1
    missing.last_used_at = task.now
    missing.look_at = min(missing.look_at, task.now + SECOND)
    task.tables.missing_certificates[key] = missing


@topology.general.on_due(Tables.missing_certificates)
def look_again(task: Task, key: str, missing: MissingCertificate, as_of: Instant) -> None:
    is_trusted = task.setup.trust.knows(missing.issuer, missing.serial)
    unused_for_ms = task.now - missing.last_used_at
    if is_trusted or unused_for_ms >= task.timing.retention_ms:
        _take_out(task, key, missing, is_trusted=is_trusted)
        missing.look_at = task.now - SECOND
    else:
        _alert_if_due(task, key, missing)
        missing.look_at = task.now + (SECOND if unused_for_ms < HOUR else MINUTE)
    if missing.messages:
        task.tables.missing_certificates[key] = missing
    else:
        del task.tables.missing_certificates[key]


def _take_out(task: Task, key: str, missing: MissingCertificate, *, is_trusted: bool) -> None:
    """Sends some to the inbox, the newest first, since those may still be in time. Untrusted ones only stay parked."""
    for _ in range(min(missing.messages, _MESSAGES_AT_ONCE)):
        missing.messages -= 1
        message_key = f"{key}/{missing.messages}"
        if is_trusted:
            message = task.tables.untrusted[message_key]
            task.emit(PARKED, message.parked_id, None)
            task.emit(topics.inbox, message.key, Arrived(message.data, message.resource_id, message.received_at))
        del task.tables.untrusted[message_key]


def _alert_if_due(task: Task, key: str, missing: MissingCertificate) -> None:
    if not missing.untold or task.now < missing.alerted_at + _ALERT_EVERY_MS:
        return
    # Nothing has vouched for the serial, so it is shown only if it is a number.
    serial = missing.serial if missing.serial.isdecimal() else "that is not a number"
    text = (
        f"A message was parked as {UnknownCertificate.CAUSE}: no trusted certificate has its issuer and the serial "
        f"{serial}. All such come back by themselves once it is added."
    )
    task.alert_now("parked", text, task.tables.untrusted[f"{key}/{missing.messages - 1}"].parked_id, missing.untold)
    missing.untold = 0
    missing.alerted_at = task.now
