"""One exactly-once stage that reads a row, writes it and emits, on each runtime in turn.

All read the same 600-byte records with keys that never repeat, from one partition of one warm broker. The CPU of the
whole process is counted between two readings of its output, the first of them after a warm-up. They take
turns for three rounds, since a shared machine's speed drifts, and each figure is the median.
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from random import Random
from statistics import median

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.measure import cpu_s
from benchmarks.peers import cabine_stage as stage
from cabine.sandbox.servers import programs
from cabine.sandbox.servers.children import Child
from cabine.sandbox.servers.kafka import Kafka
from cabine.sandbox.traffic import Json
from cabine.streams import admin, commit, reading
from cabine.streams.lane import Lane
from cabine.streams.parking import PARKED
from cabine.streams.topic import CHANGELOG, Kind, Topic

_PEERS = Path(__file__).with_name("peers")
_QUIX = "quixstreams==3.28.0"
# Records to warm up on, and in all. The JVM needs the long warm-up, and stock Faust would take minutes over as many.
_WARM = 400_000
_RECORDS = 900_000
_FAUST_WARM = 5000
_FAUST_RECORDS = 30_000
_ROUNDS = 3
_GIVE_UP_S = 180


def _quix_python() -> str:
    """The Python of an environment for Quix alone, since it pins another confluent-kafka."""
    home = programs.HOME / _QUIX.replace("==", "-")
    if not (home / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", _QUIX], check=True, stdout=sys.stderr)
        (home / ".installed").touch()
    return str(home / "bin" / "python")


def _commands() -> dict[str, list[str]]:
    streams = f"org.apache.kafka:kafka-streams:{programs.KAFKA_VERSION}"
    ours = [sys.executable, "-m", stage.__name__]
    return {
        "bare": [sys.executable, str(_PEERS / "bare_stage.py")],
        "kafka_streams": [programs.java(), "-cp", programs.from_maven("streams", streams), str(_PEERS / "Stage.java")],
        "quix": [_quix_python(), str(_PEERS / "quix_stage.py")],
        "faust": [sys.executable, str(_PEERS / "faust_stage.py"), "worker", "--without-web"],
        "cabine": ours,
        "cabine_sealed": [*ours, "sealed"],
        "cabine_packed": [*ours, "packed"],
        "cabine_packed_sealed": [*ours, "packed", "sealed"],
    }


def _prepare_topics(lane: Lane, count: int) -> None:
    # Every changelog is made here, compacted and alike.
    theirs = [Topic[bytes](each, Kind.COMPACTED, -1) for each in ("app-rows-changelog", "log")]
    admin.create(lane, [stage.INPUT, stage.OUTPUT, CHANGELOG, PARKED, *theirs], 1)
    producer = Producer(lane.cluster.producer())
    random = Random(1)
    for _ in range(count):
        key = random.randbytes(16).hex()
        value = random.randbytes(150).hex().encode() * 2
        commit.produce(producer, lane.output(stage.INPUT, key, value))
    producer.flush()


def _cost_us(kafka: Kafka, name: str, command: list[str]) -> float:
    """One runtime's CPU for each record, in one round."""
    warm, count = (_FAUST_WARM, _FAUST_RECORDS) if name.startswith("faust") else (_WARM, _RECORDS)
    lane = stage.lane(name, kafka.bootstrap, sealed="sealed" in command)
    _prepare_topics(lane, count)

    child = Child(name, command, kafka.folder, ready_line="")
    child.environment = {
        "BOOTSTRAP": kafka.bootstrap,
        "PREFIX": name,
        "INPUT": lane.name(stage.INPUT),
        "OUTPUT": lane.name(stage.OUTPUT),
        "STATE": str(kafka.folder / name),
    }
    readings: list[tuple[int, float]] = []
    watcher = Consumer(lane.cluster.consumer("watcher"))
    output = TopicPartition(lane.name(stage.OUTPUT), 0)
    reading.find_leaders(watcher, [output.topic])
    child.start()
    deadline_s = time.monotonic() + _GIVE_UP_S
    try:
        for wanted in (warm, count):
            # The output's end counts a transaction's marker too, which is under one offset in 500.
            while (done := watcher.get_watermark_offsets(output, 30)[1]) < wanted:
                if not child.alive or time.monotonic() > deadline_s:
                    raise SystemExit(f"{name} stopped at {done}:\n{child.last_words()}")
                time.sleep(0.02)
            readings.append((done, cpu_s(child)))
        time.sleep(1)
    finally:
        child.stop()
        watcher.close()
    committed = sum(1 for _ in lane.history(stage.OUTPUT))
    if not 0.9 * count <= committed <= count:
        raise SystemExit(f"{name} committed {committed} records for {count}")
    (first, first_s), (last, last_s) = readings
    return round((last_s - first_s) / (last - first) * 1e6, 1)


def run() -> Json:
    commands = _commands()
    chosen = os.environ.get("RUNTIMES", ",".join(commands)).split(",")
    costs_us: dict[str, list[float]] = {name: [] for name in chosen}
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder)) as kafka:
        for turn, name in product(range(_ROUNDS), chosen):
            costs_us[name].append(_cost_us(kafka, f"{name}-{turn}", commands[name]))
    return {f"{name}_us": median(each) for name, each in costs_us.items()} | {"rounds_us": costs_us}
