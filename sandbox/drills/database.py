"""Losing the PostgreSQL that the API's replicas share."""

import time
from collections import Counter
from contextlib import closing
from itertools import cycle

import httpx

from cabine.sandbox import history, people
from cabine.sandbox.drills.registry import drill
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock
from cabine.streams.parking import PARKED

_RIGHT_AGAIN_WITHIN_S = 10


class _HttpCore:
    """Pays through each replica in turn, and asks what it already knows. A 503 is never wrong, and it tries again."""

    def __init__(self, traffic: Traffic, urls: list[str], every_s: float) -> None:
        self._traffic = traffic
        self._every_s = every_s
        self._next_at_s = 0.0
        self._lanes = cycle(f"{url}/v1/lanes/{traffic.ispb}" for url in urls)
        key = traffic.sandbox.api_key(traffic.ispb)
        self._http = httpx.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30)
        self._order: Json | None = None
        self._sent: list[Json] = []
        # Each order that the API has given an outcome for, with that answer.
        self._finished: list[tuple[Json, Json]] = []
        self.answers: Counter[str] = Counter()
        # When the latest order to have its outcome was first sent, and when a reused id last got its 409.
        self.paid_from_s = self.conflict_at_s = 0.0
        self._sent_at_s: dict[str, float] = {}

    @property
    def is_owed(self) -> bool:
        return bool(self._order or self._sent)

    def tick(self, *, pays: bool = True) -> None:
        if time.monotonic() < self._next_at_s:
            return
        self._next_at_s = time.monotonic() + self._every_s
        lane = next(self._lanes)
        if self._order or pays:
            self._pay(lane)
        for order in self._sent[-2:]:
            self._follow(lane, order)
        if self._finished:
            self._ask_again(lane, *self._traffic.random.choice(self._finished))

    def close(self) -> None:
        self._http.close()

    def _call(
        self, what: str, allowed: tuple[int, ...], method: str, url: str, body: Json | None = None
    ) -> Json | None:
        try:
            response = self._http.request(method, url, json=body)
        except httpx.TransportError:
            self.answers["no connection"] += 1
            return None
        self.answers[f"{what} {response.status_code}"] += 1
        self._traffic.expect(response.status_code in (*allowed, 503), f"no {response.status_code} for {what}")
        if response.status_code not in allowed:
            return None
        return dict(response.json()) | ({"is_behind": True} if "cabine-behind" in response.headers else {})

    def _pay(self, lane: str) -> None:
        if self._order is None:
            self._order = people.payment(self._traffic.random, order_id=f"http-{len(self._sent_at_s)}")
            self._sent_at_s[self._order["order_id"]] = time.monotonic()
            self._traffic.expect_order(self._order["order_id"], self._order["amount_cents"], wall_clock())
            self._traffic.set_aside(self._order["order_id"])
        if self._call("a new order", (200, 202), "POST", f"{lane}/payments", self._order):
            self._sent.append(self._order)
            self._order = None

    def _follow(self, lane: str, order: Json) -> None:
        """Only the replica that took an order knows of it at first, so this repeats the order instead."""
        found = self._call("a repeat", (200, 202), "POST", f"{lane}/payments", order)
        if found and found["outcome"]:
            self._sent.remove(order)
            self._finished.append((order, {name: each for name, each in found.items() if name != "is_behind"}))
            self.paid_from_s = max(self.paid_from_s, self._sent_at_s[order["order_id"]])

    def _ask_again(self, lane: str, order: Json, known: Json) -> None:
        other = order | {"amount_cents": order["amount_cents"] + 1}
        if self._call("a reused id", (409,), "POST", f"{lane}/payments", other):
            self.conflict_at_s = time.monotonic()
        found = self._call("a finished order", (200,), "GET", f"{lane}/orders/{order['order_id']}")
        if found and (found["outcome"] or not found.get("is_behind")):
            self._traffic.expect(
                found["outcome"] == known["outcome"], f"the same outcome as before for {order['order_id']}"
            )
        self._call("its operation", (200,), "GET", f"{lane}/operations/{known['operation_id']}")

    def is_whole(self) -> bool:
        """Whether every replica has every outcome that it once gave."""
        self._traffic.run(0.2)
        return all(
            self._call("a finished order", (200,), "GET", f"{lane}/orders/{order['order_id']}") == known
            for order, known in self._finished[:3] + self._finished[-3:]
            for lane in (next(self._lanes), next(self._lanes))
        )


@drill(lambda small: Options(api=True, postgresql=True))
def lose_database(traffic: Traffic, small: bool) -> Json:
    """PostgreSQL is killed, then each of two APIs, and then it is emptied. No answer is wrong."""
    sandbox = traffic.sandbox
    postgresql = sandbox.postgresql
    replica, url = sandbox.add_api_replica()
    traffic.wait(replica.ready, "the second API to start")
    recovered_s: dict[str, float] = {}

    def recovers(fault: str) -> None:
        since_s = time.monotonic()
        traffic.wait(lambda: min(core.paid_from_s, core.conflict_at_s) > since_s, f"right answers after {fault}")
        recovered_s[fault] = round(time.monotonic() - since_s, 1)
        traffic.expect(small or recovered_s[fault] < _RIGHT_AGAIN_WITHIN_S, f"that sooner after {fault}")

    with closing(_HttpCore(traffic, [sandbox.api_url, url], every_s=0.3 if small else 0.05)) as core:
        traffic.on_tick = core.tick
        recovers("starting")
        if not small:
            # So that a rebuild takes a while.
            history.store(traffic, 300_000)
        postgresql.kill()
        traffic.run(1 if small else 10)
        postgresql.server.start()
        traffic.wait(postgresql.server.ready, "PostgreSQL to start again")
        recovers("a crash")
        traffic.expect(not any(each.said("is not served") for each in (sandbox.api, replica)), "both APIs to carry on")
        # One of the two is the writer.
        for name, child in [("one API's death", sandbox.api), ("the other's", replica)][: 1 if small else 2]:
            child.stop()
            recovers(name)
            child.start()
            traffic.wait(child.ready, f"{child.name} to come back")

        schema = f"lane_{traffic.ispb.lower()}"
        tables = postgresql.execute(f"SELECT tablename FROM pg_tables WHERE schemaname = '{schema}'")
        truncate = "TRUNCATE " + ", ".join(f"{schema}.{name}" for (name,) in tables)
        for fault, sql in (("dropping its tables", f"DROP SCHEMA {schema} CASCADE"), ("emptying them", truncate)):
            postgresql.execute(sql)
            recovers(fault)
            traffic.wait(core.is_whole, f"the rebuild after {fault}", 600)
        traffic.on_tick = lambda: core.tick(pays=False)
        traffic.wait(lambda: not core.is_owed, "an outcome over HTTP for every order")
        traffic.on_tick = lambda: None

    traffic.expect(core.answers["a reused id 503"], "the loss of the database to have been noticed")
    traffic.expect(not list(traffic.lane.history(PARKED)), "no reused id to have been sent to the lane")
    traffic.drain()
    _expect_counted_once(traffic, schema)
    return {"right_again_s": recovered_s, "answers": dict(sorted(core.answers.items()))}


def _expect_counted_once(traffic: Traffic, schema: str) -> None:
    query = f"SELECT CAST(sum(count) AS bigint) FROM {schema}.minutes WHERE minute = 0 AND name LIKE 'settled %'"

    def agrees() -> bool:
        traffic.run(0.2)
        settled = sum(each["state"] == "settled" for each in traffic.outcomes.values())
        return traffic.sandbox.postgresql.execute(query) == [(settled,)]

    traffic.wait(agrees, "the projection to count each settlement once", 600)
