"""The intake of instructions, with which a core sends Pix Automático's messages and reports book transfers.

Each is authenticated, rid of its repeats, given its id and checked. It then goes on to exchanges.py.
"""

from typing import Any

import msgspec

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import ExchangeItem, Instructed
from cabine.agents.stages import dedup, outbox
from cabine.agents.stages.general.exchange_types import BY_RECORD, EXCHANGE_TYPES, ExchangeType
from cabine.agents.stages.general.notices import notify
from cabine.pix import ids, instruction_validation, text
from cabine.pix.transfers import BRANCH_FIELDS, padded_branch
from cabine.spi.messages import pain013, trck002
from cabine.streams.lane import Refused
from cabine.streams.topic import Record
from cabine.tables import Tables

_FREE_TEXT = ("receiver_name", "debtor_name", "description")

topology.general.expires(Tables.instructions)


@topology.instructions.on(Record)
def authenticate(task: Task, _: str, record: Record) -> None:
    client_id, found = task.setup.signed(record, "instructions")
    record_name, fields = found["body"]
    instruction = Instructed(
        client_id=client_id,
        instruction_id=found["instruction_id"],
        issued_at=found["issued_at"],
        message=BY_RECORD[record_name].kind.name,
        fields={name: value for name, value in fields.items() if value is not None and value != ""},
    )
    task.emit(topics.general, keys.order_key(client_id, instruction.instruction_id), instruction)


@topology.general.on(Instructed)
def take_instruction(task: Task, key: str, instruction: Instructed) -> None:
    """Passes on the first copy of an instruction, or tells the core why not."""
    body = msgspec.msgpack.encode([instruction.message, instruction.fields], order="sorted")
    if not dedup.is_first_copy(task, task.tables.instructions, key, body, instruction.issued_at):
        return
    exchange_type = EXCHANGE_TYPES[instruction.message]
    origin = instruction.client_id, instruction.instruction_id
    try:
        item = _complete(task, exchange_type, key, instruction)
        _check(task, exchange_type, item, instruction.client_id)
    except (Refused, msgspec.ValidationError) as error:
        notify(task, "refused", exchange_type, origin=origin, detail=str(error))
    else:
        record = ExchangeItem(instruction.message, msgspec.to_builtins(item), message_id=None, origin=origin)
        task.emit(topics.general, exchange_type.key_of(item), record)


def _complete(task: Task, exchange_type: ExchangeType, key: str, instruction: Instructed) -> Any:
    """The instruction's item, with its id, and with its texts and branches as the SPI takes them."""
    fields: dict[str, Any] = {
        name: text.fit(value, 140) if name in _FREE_TEXT else value for name, value in instruction.fields.items()
    }
    # An answer repeats the branch of its request.
    if not exchange_type.answers:
        fields |= {name: padded_branch(fields[name]) for name in BRANCH_FIELDS if name in fields}
    is_indirect = instruction.client_id in task.setup.client_participants
    # It moves positions, once for each id. A minted id would move them again if the report were sent again.
    if exchange_type.kind is trck002.TYPE and (is_indirect or "end_to_end_id" not in fields):
        raise Refused("invalid", "a book transfer needs its end_to_end_id, and a client of the lane itself")
    if exchange_type.own_id and exchange_type.own_id not in fields:
        fields[exchange_type.own_id] = _mint_id(task, exchange_type, key, instruction)
    return msgspec.convert(fields, exchange_type.item)


def _check(task: Task, exchange_type: ExchangeType, item: Any, client_id: str) -> None:
    outbox.check(task, exchange_type.kind, exchange_type.compose(task.mint_message_id(), task.now, [item]))
    policy = task.policy()
    own_participant = task.setup.client_participants.get(client_id)
    named = [getattr(item, name) for name in exchange_type.ours]
    if not policy.participants.issuperset(named) or (own_participant and named and named[0] != own_participant):
        raise Refused("invalid", f"{' and '.join(exchange_type.ours)} must be in this lane, and the client's own")
    if exchange_type.kind.secondary and not policy.has_secondary:
        raise Refused("invalid", "it needs the secondary channel, which this lane does not have")
    if exchange_type.faults and (fault := next(exchange_type.faults(msgspec.structs.asdict(item), task.now), None)):
        raise Refused("invalid", str(fault.detail))


def _mint_id(task: Task, exchange_type: ExchangeType, key: str, instruction: Instructed) -> str:
    """A charge's EndToEndId carries its day of payment. Any other id carries the day of its instruction."""
    entropy = task.seals.derive("instruction id", key.encode())
    if exchange_type.kind is not pain013.TYPE:
        return ids.mint_request_id(exchange_type.prefix, task.ispb, instruction.issued_at, entropy)
    if not 0 <= instruction.fields.get("execute_at", 0) < 2**42:
        raise Refused("invalid", "execute_at must be in milliseconds since 1970")
    try:
        paid_at = instruction_validation.charge_id_time(instruction.fields)
    except KeyError, ValueError:
        raise Refused("invalid", "due_date must be a date, as yyyy-MM-dd") from None
    return ids.mint_operation_id(exchange_type.prefix, task.ispb, paid_at, entropy)
