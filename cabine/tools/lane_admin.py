"""What `cabine lanes` does."""

import secrets
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from cabine.agents.contracts import acls, topics, writers
from cabine.config import lanes
from cabine.config import settings as settings_file
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.pix import ids
from cabine.streams import admin, members, reading
from cabine.streams.announcer import Announcer
from cabine.streams.lane import Lane
from cabine.streams.rescale import Scaler
from cabine.streams.seal import FORMAT_VERSION
from cabine.streams.topic import CHANGELOG, Kind

Json = dict[str, Any]
_INPUTS = {topic.name: topic for topic in topics.ALL if topic.kind in (Kind.STAGE, Kind.OUTSIDE)}
# What belongs to no one institution. Keys, certificates and the core's addresses are never copied.
_SHARED = ("catalog", "timing", "retention", "standbys", "controls", "pay_without_cap")
_SHARED_ICOM = ("url", "ca", "spi_certificates", "secondary", "versions", "no_such_entry", "crls")
# Their Kafka users may serve several lanes. A user in any other role belongs to one institution.
_CABINES_OWN_ROLES = ("worker", "link", "edges", "api", "operator")


def summary(settings: Settings, ispb: str) -> Json:
    found = lanes.layout_of(lanes.declared(settings, ispb))
    phase = "draining" if found.draining and found.phase == "running" else found.phase
    return {
        "lane": ispb,
        "partitions": found.partitions,
        "generation": found.generation,
        "phase": phase,
        "format": found.format,
    }


def partitions(settings: Settings, ispb: str, seconds: float) -> list[Json]:
    """Each partition's lag and load. Lag counts offsets, transaction markers too, on all that its owner reads."""
    lane = lanes.attached(settings, ispb)
    before = lane.from_now(CHANGELOG)
    time.sleep(seconds)
    after = lane.from_now(CHANGELOG)
    lag: Counter[int] = Counter()
    inputs = lane.places(*_INPUTS.values())
    for (_, number), behind in reading.lag(lane.cluster, lane.workers_group, inputs).items():
        lag[number % lane.partitions] += behind
    return [
        {"partition": number, "lag": lag[number], "writes_per_second": round((after[place] - before[place]) / seconds)}
        for number, place in enumerate(after)
    ]


def changelog_records(settings: Settings, ispb: str) -> int:
    return sum(high for _, high in lanes.current(settings, ispb).ends(CHANGELOG).values())


def scaler(settings: Settings, ispb: str, on_progress: Callable[[int, int], None] = lambda *_: None) -> Scaler:
    found = Scaler(lanes.current(settings, ispb), topics.ALL, topics.GROWING)
    found.on_progress = on_progress
    found.on_created = partial(lanes.grant, settings, ispb)
    return found


def _announcer(settings: Settings, ispb: str) -> Announcer:
    """Refuses to fence a scaler that is at work."""
    lane = lanes.declared(settings, ispb)
    if lanes.layout_of(lane).phase != "running":
        raise UserError("the lane is being scaled, or its key rotated: finish that first")
    return Announcer(lane)


def drain(settings: Settings, ispb: str, draining: bool) -> None:
    _announcer(settings, ispb).announce(draining=draining)


def outcome_partitions(settings: Settings, ispb: str) -> dict[str, int]:
    lane = lanes.attached(settings, ispb)
    return {topic.name: lane.partitions_of(topic) for topic in topics.OF_OPERATIONS}


def grow_outcomes(settings: Settings, ispb: str, partitions: int) -> None:
    """Gives `settled`, `rejected` and `events` more partitions. After a crash, running it again finishes the job."""
    before = outcome_partitions(settings, ispb)
    announcer = _announcer(settings, ispb)
    if announcer.lane.format == 1:
        raise UserError("this lane is in format 1: run `cabine lanes switch-format` first")
    if partitions < max(before.values()):
        raise UserError(f"they have up to {max(before.values())} partitions, and Kafka cannot take any away")
    if not announcer.layout.first_counts:
        # First, so that a worker which starts meanwhile goes by these counts, and not by what it finds.
        announcer.announce(first_counts=before)
    grown = admin.grow(announcer.lane, topics.OF_OPERATIONS, partitions)
    announcer.announce(spread=partitions, counts=announcer.layout.counts | grown)


def processes(lane: Lane) -> list[members.Member]:
    """The lane's workers, links and edges that are running. An API is in no group, so it does not show."""
    edges = [lane.group(name) for role in ("link", "edges") for name in acls.ROLES[role].groups]
    return members.of(lane.cluster, [lane.workers_group, *edges])


def switch_format(settings: Settings, ispb: str) -> int:
    """Has every process write this release's format, and stops any of an earlier release. Returns that format."""
    announcer = _announcer(settings, ispb)
    lane = announcer.lane
    if lane.format < FORMAT_VERSION:
        if older := [str(each) for each in processes(lane) if each.format < FORMAT_VERSION]:
            raise UserError(f"upgrade these first: {', '.join(older)}")
        switched = replace(lane, seals=lane.seals.in_format(FORMAT_VERSION))
        announcer.announce(switched.fence(topics.views), format=FORMAT_VERSION, shared_keys=sorted(lane.seals.keys))
    return FORMAT_VERSION


def skip_expired(settings: Settings, ispb: str, topic: str) -> None:
    """Lets the lane go on without what Kafka has deleted of an input. `topic` is its full name, or its short one."""
    short_name = topic.rpartition(".")[2]
    if short_name not in _INPUTS:
        raise UserError(f"choose one of these topics: {', '.join(_INPUTS)}")
    Announcer(lanes.current(settings, ispb)).skip_expired(_INPUTS[short_name])


def key_pair(ispb: str, name: str) -> Json:
    return {"certificate": f"{ispb}-{name}.pem", "key": {"file": f"{ispb}-{name}.key"}}


def role_key_files(ispb: str) -> Json:
    return {role: {"file": f"{ispb}-{role}.keys"} for role in writers.ROLES}


def add(config: Path, ispb: str, *, like: str, partitions: int) -> list[str]:
    """Appends a lane to the settings, and creates its topics. Returns the files that someone must still provide."""
    settings = settings_file.load(config)
    folder = config.absolute().parent
    if not ids.ISPB.fullmatch(ispb) or ispb in settings.lanes:
        raise UserError(f"{ispb} is not an ISPB of eight characters, or is a lane already")
    if config.suffix.lower() == ".json":
        raise UserError("these settings are generated: add the lane where they come from, such as the chart's values")
    text = config.read_text("utf-8-sig")
    model = tomllib.loads(text)["lanes"][settings.pick(like)]
    section = _new_section(ispb, folder, like=like, model=model, partitions=partitions)
    draft = config.with_name(config.name + ".new")
    try:
        draft.touch(config.stat().st_mode)
        draft.write_text(f"{text}\n{tomli_w.dumps({'lanes': {ispb: section}})}", "utf-8")
        drafted = settings_file.load(draft)
        for role, secret in drafted.lanes[ispb].seal.roles.items():
            lanes.write_role_keys(drafted, ispb, role, Path(str(secret)))
        lanes.create(drafted, ispb)
        draft.replace(config)
    finally:
        draft.unlink(missing_ok=True)
    files = [f"{ispb}-{name}.{ending}" for name in ("tls", "signing") for ending in ("pem", "key")]
    return [name for name in files if not (folder / name).exists()]


def _new_section(ispb: str, folder: Path, *, like: str, model: Json, partitions: int) -> Json:
    """A new lane's settings, after `model`, which is those of the lane `like`. Makes its keys in `folder`."""

    def key(name: str) -> Json:
        path = folder / f"{ispb}-{name}.key"
        if not path.exists():
            path.touch(0o600)
            path.write_text(secrets.token_hex(32))
        return {"file": path.name}

    shared = {name: model[name] for name in _SHARED if name in model}
    shared_icom = {name: model["icom"][name] for name in _SHARED_ICOM if name in model["icom"]}
    section = shared | {
        "partitions": partitions,
        "seal": {"active": "1", "keys": {"1": key("seal")}, "roles": role_key_files(ispb)},
        "clients": {"core": {"keys": {"1": key("core")}, "api_keys": [key("api")]}},
        "signing": [key_pair(ispb, "signing")],
        "icom": shared_icom | {"tls": key_pair(ispb, "tls")},
        # Until it is given its own core's address, no credit is accepted.
        "credit_check": {"url": "https://127.0.0.1:1/credit-check"},
    }
    if users := model.get("kafka_users"):
        section["kafka_users"] = {
            role: [user.replace(like, ispb) for user in names if like in user or role in _CABINES_OWN_ROLES]
            for role, names in users.items()
        }
    if statement := model.get("conta_pi", {}).get("statement"):
        # A path with the other lane's ISPB written into it would name that lane's files.
        section["conta_pi"] = {"statement": statement | {"url": statement["url"].replace(like, "{ispb}")}}
    return section
