"""What makes an instruction sendable: the checks of the payment that it reports, or that it leads to.

Each check takes the fields of an instruction that has passed its message's shapes, and yields its faults, as in
pix/validation.py. An answer has no check, and a cancellation hardly any: they repeat what another message said, and
must still go when that was wrong.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from cabine.pix import brasilia, ids, validation
from cabine.pix.codes import Rejection, invalid
from cabine.pix.policy import CLOCK_SKEW_MS
from cabine.pix.time import DAY, HOUR, Instant

type Fields = Mapping[str, Any]

_PARTIES = ("payer_document", "receiver_document", "debtor_document")
_RETRIES = ("NTAG", "RIFL")
_RETRIES_WITHIN_MS = 7 * DAY


def book_transfer(fields: Fields, now: Instant) -> Iterator[Rejection]:
    """Checks a trck.002 as a payment, as far as it has a payment's fields."""
    yield from validation.amount_faults(fields["amount_cents"])
    yield from _documents(fields, _PARTIES)
    yield from validation.salary_account_faults(
        fields["receiver_account_type"], payer_document=fields["payer_document"]
    )
    yield from validation.key_faults(fields["pix_key"], initiation_form=fields["initiation_form"])
    for name in ("end_to_end_id", "return_id"):
        if fields[name] and ids.time_of(fields[name]) is None:
            yield invalid(name, "carries an impossible date")
    if not 0 < fields["settled_at"] <= now + CLOCK_SKEW_MS:
        yield invalid("settled_at", "must be in the past, in milliseconds since 1970")


def mandate_request(fields: Fields, now: Instant) -> Iterator[Rejection]:
    """A recurrence must be one that can be charged. It may leave its amount open."""
    if fields["amount_cents"] is not None:
        yield from validation.amount_faults(fields["amount_cents"])
    yield from _documents(fields, _PARTIES)
    if fields["last_date"] and fields["last_date"] < fields["first_date"]:
        yield invalid("last_date", "must not be before first_date")


def cancellation(fields: Fields, now: Instant) -> Iterator[Rejection]:
    """Checks who asks, which is the only party that a cancellation does not repeat."""
    yield from _documents(fields, ("requester_document",))


def charge(fields: Fields, now: Instant) -> Iterator[Rejection]:
    """The payer's participant must be able to make a valid payment of it, on its due date."""
    yield from validation.amount_faults(fields["amount_cents"])
    yield from _documents(fields, _PARTIES)
    yield from validation.transaction_id_faults(fields["transaction_id"], initiation_form="AUTO")
    cents_by_category = Counter[str]()
    for line in fields["taxes"]:
        cents_by_category[line.category] += line.amount_cents
    if max(cents_by_category.values(), default=0) > fields["amount_cents"]:
        yield invalid("taxes", "must not exceed amount_cents")
    if not _id_carries_due_date(fields):
        yield invalid("end_to_end_id", "must carry due_date or, in a retry, one of the 7 days after it")


def charge_id_time(fields: Fields) -> Instant:
    """The time to mint a charge's EndToEndId with, so that it serves for the whole day of payment.

    That is the due date, unless a retry's `execute_at` is on a later one. Raises ValueError if there is no such date.
    """
    day = date.fromisoformat(fields["due_date"])
    if fields.get("attempt") in _RETRIES and fields.get("execute_at"):
        day = max(day, brasilia.day_of(fields["execute_at"]))
    return _noon_in_brasilia(day)


def _noon_in_brasilia(day: date) -> Instant:
    """15:00 UTC. An id serves for 12 hours either side of its time, so this one serves from midnight to midnight."""
    return brasilia.midnight(day) + 12 * HOUR


def _id_carries_due_date(fields: Fields) -> bool:
    """Whether a charge's EndToEndId is of its due date, read either in UTC, as the id spells it, or in Brasília."""
    noon_at = _noon_in_brasilia(date.fromisoformat(fields["due_date"]))
    starts_in_utc_at = noon_at - 15 * HOUR
    ends_in_brasilia_at = noon_at + 12 * HOUR
    grace_ms = _RETRIES_WITHIN_MS if fields["attempt"] in _RETRIES else 0
    minted_at = ids.time_of(fields["end_to_end_id"])
    return minted_at is not None and starts_in_utc_at <= minted_at < ends_in_brasilia_at + grace_ms


def _documents(fields: Fields, names: tuple[str, ...]) -> Iterator[Rejection]:
    return validation.document_faults({name: fields.get(name) for name in names})
