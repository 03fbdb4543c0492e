"""What each of the SPI's messages says about operations, as facts."""

from collections.abc import Iterator
from functools import partial

from anyascii import anyascii

from cabine.agents.contracts.records import Arrived
from cabine.pix import codes
from cabine.pix.facts import Direction, Evidence, Fact, Received
from cabine.pix.time import Instant
from cabine.pix.transfers import key_of, operation_key
from cabine.spi.messages import admi002, camt054, pacs002, pacs004, pacs008

Facts = Iterator[tuple[str, Fact]]

_SETTLED_AS: dict[str, Direction] = {"ACSC": "outgoing", "ACCC": "incoming"}


def transfers(body: pacs008.Payments | pacs004.Returns, arrived: Arrived, available_at: Instant) -> Facts:
    for transfer in body.transactions:
        fact = Received(transfer, body.message_id, arrived.resource_id, arrived.received_at, available_at)
        yield key_of(transfer), fact


def statuses(body: pacs002.Statuses, arrived: Arrived) -> Facts:
    source = body.message_id, arrived.resource_id, arrived.received_at
    for each in body.transactions:
        key = operation_key(each.end_to_end_id, each.operation_id)
        if direction := _SETTLED_AS.get(each.status):
            yield key, Evidence("settled", *source, direction, each.settled_at, each.accounting_date)
        elif each.status == "RJCT":
            rejection = codes.reported(each.code, each.remark)
            yield (
                key,
                Evidence("doubtful" if codes.needs_confirming(each.code) else "rejected", *source, rejection=rejection),
            )
        else:
            yield key, Evidence("undecided", *source)


def entries(body: camt054.Entries, arrived: Arrived, ispb: str) -> Facts:
    for entry in body.transactions:
        transfer = entry.transfer
        if transfer is None or entry.owner_ispb != ispb:
            continue
        evidence = partial(
            Evidence,
            message_id=body.message_id,
            resource_id=arrived.resource_id,
            received_at=arrived.received_at,
            direction="outgoing" if entry.side == "DBIT" else "incoming",
            query_id=entry.query_id,
            entry=transfer,
        )
        if entry.status == "BOOK":
            yield (
                key_of(transfer),
                evidence("settled", settled_at=entry.settled_at, accounting_date=entry.accounting_date),
            )
        elif entry.status == "INFO" and entry.code and entry.code.strip():
            yield key_of(transfer), evidence("rejected", rejection=codes.reported(entry.code, None))
        else:
            yield key_of(transfer), evidence("undecided")


def says_no_such_entry(refusal: admi002.Refusal, wordings: tuple[str, ...]) -> bool:
    """Compares without case, accents or spacing: the wording is known only at second hand."""

    def plain(text: str) -> str:
        return " ".join(anyascii(text).casefold().split())

    return any(
        plain(wording) in plain(text) for wording in wordings for text in (refusal.reason, refusal.description or "")
    )
