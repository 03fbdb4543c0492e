"""What every actor of a history shares: the lane, the seeded choices, the agenda and the faults."""

import heapq
from collections import deque
from datetime import date
from itertools import count
from random import Random

from msgspec import convert

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Draft, Raised
from cabine.pix import brasilia
from cabine.pix.controls import Controls
from cabine.pix.time import HOUR, MINUTE, SECOND
from cabine.streams.rows import NEVER
from tests.harness import MemoryLane

# Fixed, so that a seed is the same history on any day.
MIDNIGHT = brasilia.midnight(date(2027, 1, 7))
# The morning, and just before each edge of the night and of the day. At nightfall, people pay each other from 19:50.
NIGHTFALL = 20 * HOUR - 10 * MINUTE
STARTS = [9 * HOUR, 9 * HOUR, 20 * HOUR - SECOND, 24 * HOUR - MINUTE, 6 * HOUR - MINUTE]
DELAYS = [0, 0, 0, 20, SECOND, 10 * SECOND, 45 * SECOND, 7 * MINUTE]
# When, from the start, the core and the operators do things. They are few, so that things often happen together.
MOMENTS = [0, 0, 5, 3 * SECOND, 3 * SECOND, 2 * MINUTE, 15 * MINUTE, 15 * MINUTE, 65 * MINUTE, 150 * MINUTE]
# A history has only some of these, so that one which ends every order early does not hide the others.
FEATURES = {
    "returns": 0.5,
    "nightfall": 0.25,
    "batches": 0.4,
    "schedules": 0.35,
    "customer limits": 0.3,
    "caps": 0.35,
    "participant": 0.3,
    "stops": 0.2,
    "missing key": 0.12,
    "failing stage": 0.2,
    "other cabine": 0.08,
}
SECOND_KEY = ("core", "2")


class JournalledLane(MemoryLane):
    """Also queues all that it writes, in the order of commit, for the other actors to see."""

    def __init__(self, **options):
        self.unseen = deque()
        super().__init__(**options)

    def write(self, output):
        super().write(output)
        topic = self._topics[output.topic]
        self.unseen.append((topic, self.log[topic][-1]))


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.features = {name for name, share in FEATURES.items() if random.random() < share}
        self.regulatory = {
            "enabled": bool(self.features & {"customer limits", "nightfall"}) or random.random() < 0.5,
            "night_cents": 1500,
            "company_daily_cents": random.choice([2500, 9000]),
            "raise_after_hours": random.choice([1, 24]),
        }
        self.first_controls = self.random_controls()
        self.lane = JournalledLane(
            partitions=random.choice([1, 1, 3]),
            seed=seed,
            start=MIDNIGHT + (NIGHTFALL if "nightfall" in self.features else random.choice(STARTS)),
            checks_credits=random.random() < 0.5,
            controls=convert(self.first_controls, Controls),
            policy={"antifraud_deadline_ms": random.choice([None, None, 2 * SECOND]), "has_secondary": True},
            stuck_after_ms=random.choice([SECOND, 20 * SECOND, 50 * MINUTE]),
            query_backoff_ms=random.choice([5 * SECOND, MINUTE, 10 * MINUTE]),
        )
        self.fault_rate = random.choice([0, 0.1, 0.3])
        self.faults_end_at = self.lane.now + random.choice([MINUTE, 70 * MINUTE, 4 * HOUR])
        # The core's own copy of its keys, one of which the lane may be without.
        self.core_keys = dict(self.lane.setup.client_keys)
        # For the model: a kind and a record, for all that an outsider has done or seen.
        self.journal = []
        self.trace = []
        self._agenda = []
        self._serial = count()
        if "missing key" in self.features:
            del self.lane.setup.client_keys[SECOND_KEY]
            self.later(random.choice([10 * SECOND, 5 * MINUTE, 30 * MINUTE]), self.add_key)
        if "failing stage" in self.features:
            self.sometime(self.break_stage)

    def random_controls(self):
        """As operators would write them. Payments are of 500 to 2,000 centavos, so a few of them reach any limit."""
        random = self.random
        controls = {"regulatory": self.regulatory, "hold_minutes": random.choice([30, 90])}
        if random.random() < 0.5:
            rule = {"name": "rule", "kind": "payment", "daily_cents": random.choice([1500, 4000])}
            rule |= random.choice([{}, {"maximum_cents": 1000}])
            controls["rules"] = [rule | {"approvals": random.choice([0, 1, 2, 2])}]
        if "caps" in self.features:
            cap = {"window_seconds": random.choice([600, 3600, 7200, 20_000, 50_000, 86_400])}
            cap |= random.choice([{"amount_cents": 2200}, {"amount_cents": 2200}, {"amount_cents": 4000}, {"count": 3}])
            others = random.choice([{}, {}, {}, {}, {"largest_cents": 1000}, {"start": "06:00", "end": "20:00"}])
            controls["brake"] = {"caps": [cap]} | others
        return controls

    # The agenda.

    def later(self, delay_ms, action, *arguments):
        heapq.heappush(self._agenda, (self.lane.now + delay_ms, next(self._serial), action, arguments))

    def sometime(self, action, *arguments):
        self.later(self.random.choice(MOMENTS), action, *arguments)

    @property
    def next_due_at(self):
        return self._agenda[0][0] if self._agenda else NEVER

    def do_what_is_due(self):
        while self.next_due_at <= self.lane.now:
            _, _, action, arguments = heapq.heappop(self._agenda)
            self.trace.append((self.lane.now, action.__name__))
            action(*arguments)

    # Faults.

    def fault(self, scale=1.0):
        return self.lane.now < self.faults_end_at and self.random.random() < self.fault_rate * scale

    def delay(self):
        return self.random.choice(DELAYS) if self.fault(2) else self.random.choice([0, 10])

    def add_key(self):
        self.lane.setup.client_keys[SECOND_KEY] = self.core_keys[SECOND_KEY]

    def break_stage(self):
        """For a while, one stage raises on some or all of its records, as it would with a bug."""
        stage = self.random.choice([topics.intake, topics.limits, topics.treasury, topics.operations])
        share = self.random.choice([0.3, 1])
        mended_at = self.lane.now + self.random.choice([5 * SECOND, 3 * MINUTE, 20 * MINUTE])
        handle = self.lane.processor.handlers[stage]

        def failing(key, record):
            # A draft's handler first forgets it in memory, which raising from out here would skip.
            # The actors act on alerts, which one that is parked in its turn would only delay.
            if self.lane.now < mended_at and not isinstance(record, Draft | Raised) and self.random.random() < share:
                raise RuntimeError("a bug")
            handle(key, record)

        self.lane.processor.handlers[stage] = failing
