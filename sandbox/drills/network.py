"""Faults between the link and ICOM or Kafka, and of the certificate that BCB signs with."""

import secrets
import time

from cabine.sandbox.drills import faults
from cabine.sandbox.drills.machines import redundant
from cabine.sandbox.drills.registry import all_settle, drill, expect_pause_under, flows_again
from cabine.sandbox.servers.proxy import Fault
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.parking import PARKED

_READING_AGAIN_S = 10
_LONG_POLLS_MS = (Switches().long_poll_ms, 30_000)


def break_connections(traffic: Traffic, fault: Fault) -> float:
    """Has the active link's connections to ICOM go silent, or be reset. Returns how soon it polled again."""
    sandbox = traffic.sandbox
    met = sandbox.harm_network(faults.active_link(traffic), "icom", fault)
    started_s = time.monotonic()
    traffic.expect(met, f"connections for `{fault}` to meet")
    # What was on its way has by now arrived, or never will.
    traffic.run(0.5)
    polls = sandbox.counts()["polls"]
    credit = traffic.receive()

    def is_reading() -> bool:
        traffic.run(0.1)
        return sandbox.counts()["polls"] > polls

    traffic.wait(is_reading, f"a read after `{fault}`")
    reading_again_s = round(time.monotonic() - started_s, 1)
    traffic.expect(traffic.outcome(credit)["state"] == "settled", f"a credit to settle after `{fault}`")
    flows_again(traffic, f"`{fault}`")
    return reading_again_s


def stall(traffic: Traffic, seconds: float) -> None:
    link = faults.active_link(traffic)
    traffic.sandbox.harm_network(link, "icom", "stall")
    traffic.run(seconds)
    traffic.sandbox.harm_network(link, "icom", "heal")
    flows_again(traffic, "a stall")


def cut_off(traffic: Traffic, *, from_kafka: bool) -> None:
    """Cuts the active link off from ICOM or from Kafka, until its standby has taken over."""
    link = faults.active_link(traffic)
    joins = link.said("link has joined")
    traffic.sandbox.harm_network(link, "kafka" if from_kafka else "icom", "cut")
    traffic.run(0.5)
    flows_again(traffic, "a partition")
    traffic.sandbox.harm_network(link, "kafka" if from_kafka else "icom", "heal")
    traffic.wait(lambda: link.said("link has joined") > joins, "the link that was cut off to be in reserve")


@drill(lambda small: redundant(workers=1, brokers=1, proxied=True))
def half_open(traffic: Traffic, small: bool) -> Json:
    """ICOM's connections go silent while new ones work. Then stalls, resets, and partitions from ICOM and Kafka."""
    silences = {}
    pauses: dict[str, float] = {}
    for long_poll_ms in _LONG_POLLS_MS[1:] if small else _LONG_POLLS_MS:
        traffic.sandbox.switch(long_poll_ms=long_poll_ms)
        traffic.run(1.5)
        silences[f"{long_poll_ms // 1000} s poll"] = break_connections(traffic, "half-open")
    with faults.pause(traffic, pauses, "reset"):
        break_connections(traffic, "reset")
    with faults.pause(traffic, pauses, "stall"):
        stall(traffic, 1 if small else 8)
    with faults.pause(traffic, pauses, "cut from Kafka"):
        cut_off(traffic, from_kafka=True)
    with faults.pause(traffic, pauses, "cut from ICOM"):
        cut_off(traffic, from_kafka=False)
    all_settle(traffic)
    if not small:
        # With nothing to post, only the link's own echo can show the silence.
        traffic.run(5)
        silences["30 s poll, idle"] = break_connections(traffic, "half-open")
        all_settle(traffic)
    slowest_s = max(silences.values())
    traffic.expect(small or slowest_s <= _READING_AGAIN_S, f"reading again within 10 s, not {silences}")
    return {"reading_again_s": slowest_s, "silences_s": silences, "pauses_s": pauses}


def kill_two_links(traffic: Traffic, apart_s: float) -> None:
    for wait_s in (apart_s, 0):
        link = faults.active_link(traffic)
        next_at_s = time.monotonic() + wait_s
        link.stop()
        link.start()
        flows_again(traffic, "the link's death")
        traffic.run(next_at_s - time.monotonic())


@drill(lambda small: Options(links=2, switches=Switches(idle_stream_ms=60_000)))
def dead_streams(traffic: Traffic, small: bool) -> Json:
    """Two links die 15 s apart, and ICOM keeps each dead stream for a minute. The third still finds a slot."""
    kill_two_links(traffic, apart_s=0 if small else 15)
    counts = traffic.sandbox.counts()
    all_settle(traffic)
    traffic.expect(counts["streams"] >= 5, f"the dead streams to keep their slots, not {counts['streams']} in all")
    traffic.expect(not counts["refused_streams"], "each link to find a slot at once")
    expect_pause_under(traffic, 15, small=small)
    return {"streams": counts["streams"], "refused_streams": counts["refused_streams"]}


def sign_with_unknown_certificate(traffic: Traffic, seconds: float) -> None:
    """BCB signs with a new certificate. After so long it is added to the lane's file, and nothing is restarted."""
    sandbox = traffic.sandbox
    name = f"spi-signing-{secrets.token_hex(4)}"
    sandbox.authority.issue("SPI").save(sandbox.folder, name)
    with traffic.outage():
        sandbox.control("/rotate", {"name": name})
        traffic.run(seconds)
        with (sandbox.folder / "spi-signing.pem").open("a") as trusted:
            trusted.write((sandbox.folder / f"{name}.pem").read_text())
    flows_again(traffic, "the certificate was added")


@drill()
def unknown_certificate(traffic: Traffic, small: bool) -> Json:
    """For two minutes BCB signs with a certificate that we lack. One alert, and all comes back once it is added."""
    sign_with_unknown_certificate(traffic, 5 if small else 120)
    traffic.drain(300)
    records = [record for _, record in traffic.lane.history(PARKED)]
    still_parked = [key for key, value in {each.key: each.value for each in records}.items() if value]
    traffic.expect(records and not still_parked, f"messages to be parked and come back, but {len(still_parked)} stay")
    alerts = [each["text"] for each in traffic.read("alerts")]
    traffic.expect(len(alerts) == 1 and "unknown_certificate" in alerts[0], f"one alert, not {alerts[:5]}")
    states = {traffic.outcome(name)["state"] for name in traffic.orders}
    traffic.expect(states == {"settled"}, "every order to settle")
    return {"parked": sum(each.value is not None for each in records), "alerts": len(alerts)}
