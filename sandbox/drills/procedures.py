"""What the docs have operators do, for the drills that follow them."""

import json
import secrets
import signal

from cabine.sandbox.drills import faults
from cabine.sandbox.drills.registry import flows_again
from cabine.sandbox.servers.children import Child
from cabine.sandbox.traffic import Json, Traffic
from cabine.tools import lane_admin


def cabine(traffic: Traffic, *arguments: object) -> Json:
    """Runs a command that must succeed, and returns its result."""
    status, output = traffic.command("cabine", *arguments, "--json")
    traffic.expect(status == 0, f"`cabine {' '.join(map(str, arguments))}` to succeed: {output[-1500:]}")
    return dict(json.loads(output.splitlines()[-1])) if status == 0 else {}


def running(traffic: Traffic) -> list[Child]:
    return [each for each in traffic.sandbox.children if each.wanted and each is not traffic.sandbox.counterparties]


def restart(traffic: Traffic, children: list[Child]) -> None:
    """Stops them all in good order, and then starts them all."""
    for child in children:
        child.wanted = False
        child.send(signal.SIGTERM)
    traffic.wait(lambda: not any(child.alive for child in children), "each process to stop")
    for child in children:
        child.start()
    for child in children:
        traffic.wait(child.ready, f"{child.name} to come back", 120)


def apply_settings(traffic: Traffic, changes: Json, *, derive: bool = False) -> None:
    """Changes the lane's settings, and restarts its processes: one at a time under load, and otherwise together."""
    sandbox = traffic.sandbox
    sandbox.reconfigure(traffic.ispb, changes)
    if derive:
        for role, secret in lane_admin.role_key_files(traffic.ispb).items():
            cabine(traffic, "keys", "derive", role, sandbox.folder / secret["file"])
    children = running(traffic)
    for together in [[each] for each in children] if traffic.outgoing else [children]:
        restart(traffic, together)
    traffic.follow_settings()
    flows_again(traffic, "a change of settings")


def new_secret(traffic: Traffic, name: str) -> Json:
    (traffic.sandbox.folder / name).write_text(secrets.token_hex(32))
    return {"file": name}


def rotate_seal_key(traffic: Traffic, along: tuple[Json, Json, Json] = ({}, {}, {})) -> None:
    """Replaces the seal key 1 by 2, and retires it. `along` has other changes, for each of the three restarts."""
    old = {"file": f"{traffic.ispb}-seal.key"}
    added = {"keys": {"2": new_secret(traffic, "seal-2.key")}, "roles": lane_admin.role_key_files(traffic.ispb)}
    apply_settings(traffic, {"seal": added} | along[0], derive=True)
    apply_settings(traffic, {"seal": {"active": "2"}} | along[1])
    standings = key_standings(cabine(traffic, "keys", "rotate"))
    traffic.expect(standings == {"2": "active", "1": "can_retire"}, f"the old key to be free to retire: {standings}")
    apply_settings(traffic, {"seal": {"keys": {"1": None}, "retired": {"1": old}}} | along[2])


def key_standings(result: Json) -> dict[str, str]:
    return {each["key"]: each["state"] for each in result.get("keys", ())}


def rebuild_disk(traffic: Traffic, worker: Child) -> None:
    worker.stop(signal.SIGTERM)
    faults.lose_its_disk(traffic, worker)
    faults.come_back(traffic, worker)
