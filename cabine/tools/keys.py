"""What `cabine keys` does: rotates the seal key, and says when an old one can go."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.config.settings import LaneSettings, Settings
from cabine.errors import UserError
from cabine.pix.time import Instant, to_datetime
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.parking import PARKED
from cabine.streams.processor import AnyTopic
from cabine.streams.reseal import reseal
from cabine.streams.seal import BrokenSeal, UnknownKey, key_id_of
from cabine.streams.topic import FOR_EVER, Record
from cabine.tools import lane_admin

_WAIT_FOR_READERS_S = 120


class Standing(NamedTuple):
    """What one root key is still needed for."""

    key: str
    state: Literal["active", "accepted", "can_retire", "retired", "can_delete", "missing"]
    text: str


def rotate(settings: Settings, ispb: str, on_progress: Callable[[int, int], None]) -> float:
    """Seals under the active key all that the lane still needs. Returns for how many seconds its workers paused."""
    lane = lanes.current(settings, ispb)
    active = lane.seals.active
    if len(lane.seals.keys) == 1:
        raise UserError(f"`seal.keys` has no key but `{active}`, so there is none to rotate out: see docs/keys.md")
    require_one_active_key(lane)
    replaced = dict.fromkeys(lane.seals.keys.keys() - {active}, wall_clock())
    _wait_for_readers(lane, settings.lanes[ispb])

    scaler = lane_admin.scaler(settings, ispb, on_progress)
    paused_s = scaler.renew(settings.kafka.replicas)
    lane = scaler.lane
    reseal(lane, topics.lane_state, scaler.transactor)
    reseal(lane, topics.views, scaler.transactor)
    reseal(lane, PARKED, scaler.transactor, partial(_with_its_record_resealed, lane))
    rotated_at = {key: at for key, at in (scaler.layout.rotated_at | replaced).items() if key != active}
    scaler.announce(lane.fence(topics.views), rotated_at=rotated_at)
    return paused_s


def require_one_active_key(lane: Lane) -> None:
    active = lane.seals.active
    if behind := sorted({str(each) for each in lane_admin.processes(lane) if each.active_key != active}):
        raise UserError(f"the active key here is `{active}`: restart with it the members of {', '.join(behind)}")


def _with_its_record_resealed(lane: Lane, value: bytes) -> bytes:
    """A parked record is checked again when it is redriven, so it needs the new seal too, if it has a good one."""
    parked = PARKED.decode(value)
    record = parked.record
    try:
        _, signer = lane.seals.check(parked.topic_name, record)
    except BrokenSeal, UnknownKey:
        return value
    if signer.key_id == lane.seals.active:
        return value
    seal = lane.seals.seal(parked.topic_name, record.partition, record.key, record.value, writer=signer.writer)
    return PARKED.encode(replace(parked, record=replace(record, headers=seal)))


def _wait_for_readers(lane: Lane, lane_settings: LaneSettings) -> None:
    """Waits until no record under an older key is left to read, on the topics that are not sealed again."""
    inputs: dict[str, list[AnyTopic]] = {
        lane.workers_group: [topics.commands],
        lane.group("link"): [*topics.ALL_OUTBOXES],
        lane.group("downloader"): [topics.downloads] if lane_settings.conta_pi.statement else [],
        lane.group("credit-check"): [topics.credit_checks] if lane_settings.all_validators else [],
        lane.group("antifraud"): [topics.fraud_checks] if lane_settings.antifraud else [],
        lane.group("notifier"): [topics.alerts] if lane_settings.notify else [],
    }
    older = lane.seals.keys.keys() - {lane.seals.active}
    deadline_s = time.monotonic() + _WAIT_FOR_READERS_S
    for group, its_topics in inputs.items():
        while its_topics and any(key_id_of(record) in older for record in _unread(lane, group, its_topics)):
            if time.monotonic() > deadline_s:
                raise UserError(f"{group} has records to read under an older key: start it, and run this again")
            time.sleep(0.5)


def _unread(lane: Lane, group: str, its_topics: list[AnyTopic]) -> Iterator[Record]:
    ends = lane.ends(*its_topics)
    committed = reading.group_offsets(lane.cluster, group, ends)
    starts = {place: max(low, committed[place]) for place, (low, _) in ends.items()}
    with closing(lane.reader(starts, wait_ms=10)) as reader:
        while not reader.reached(ends):
            yield from (reading.record_of(message) for _, message in reader.read(1))


def standings(settings: Settings, ispb: str) -> list[Standing]:
    """For each key of the settings, what may be done with it."""
    lane = lanes.attached(settings, ispb)
    seals = lane.seals
    rotated_at = lanes.layout_of(lane).rotated_at
    found = [Standing(seals.active, "active", "It seals new records.")]
    for key in sorted(seals.keys.keys() - {seals.active}):
        if key in rotated_at:
            found.append(Standing(key, "can_retire", "Move it to `seal.retired`, unless it has been active since."))
        else:
            found.append(Standing(key, "accepted", "If it is new, make it `active`. If old, run `cabine keys rotate`."))
    gone = rotated_at.keys() - seals.keys.keys() - seals.retired.keys()
    oldest = list(_oldest_history(lane)) if seals.retired or gone else []
    for key in sorted({*seals.retired, *gone}):
        last_used_at = rotated_at.get(key, wall_clock())
        needing = [topic for topic, at, its_key in oldest if at <= last_used_at or its_key == key]
        if needing:
            advice = "Put it back in `seal.retired`" if key in gone else "Keep it"
            text = f"{advice}: {_why_kept(lane, needing, last_used_at)}"
            found.append(Standing(key, "missing" if key in gone else "retired", text))
        elif key not in gone:
            found.append(Standing(key, "can_delete", "No topic has a record from its time."))
    return found


def _why_kept(lane: Lane, needing: list[AnyTopic], last_used_at: Instant) -> str:
    longest = max(needing, key=lane.retention_of)
    if longest.retention_ms == FOR_EVER:
        return f"`{longest.name}` has records from its time, until Kafka compacts them."
    until = to_datetime(last_used_at + lane.retention_of(longest))
    return f"`{longest.name}` has records from its time, until about {until:%Y-%m-%d}."


def _oldest_history(lane: Lane) -> Iterator[tuple[AnyTopic, Instant, str | None]]:
    """The first record of each partition that a retired key may vouch for: its topic, its time and its key."""
    for topic in (each for each in topics.ALL if each.is_history):
        for place, ends in lane.ends(topic).items():
            with closing(lane.reader({place: None}, wait_ms=10)) as reader:
                first = None
                while first is None and ends[0] < ends[1] and not reader.reached({place: ends}):
                    first = next((message for _, message in reader.read(1, limit=1)), None)
            if first is not None:
                yield topic, first.timestamp()[1], key_id_of(reading.record_of(first))
