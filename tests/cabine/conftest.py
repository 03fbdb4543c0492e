import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from cabine.agents.contracts.actions import ROLES
from cabine.pix import ids
from cabine.sandbox import people
from cabine.sandbox.counterparties import signer_in
from cabine.sandbox.servers.children import HOST, wait_for
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.service.access import Principals
from cabine.spi import envelope
from cabine.spi.messages import camt054, pacs002
from cabine.streams.clock import wall_clock

CABINE = Path(sys.executable).with_name("cabine")


@pytest.fixture(scope="session")
def cabine():
    """Runs the command with --json. Returns its exit status and the JSON of each line that has some."""

    def run(*arguments, **environment):
        command = [CABINE, *map(str, arguments), "--json"]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment, check=False)
        return result.returncode, [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]

    return run


def act(client, name, **arguments):
    return client.post(f"/actions/{name}", json=arguments)


class Bank:
    """Two lanes with the API running, shared by the tests of the API, the console and the tools."""

    def __init__(self, sandbox, traffic, notices):
        self.sandbox = sandbox
        self.traffic = traffic
        self.ispb = sandbox.ispb
        self.notices = notices
        self.core = self.client(sandbox.api_key(self.ispb))

    def token(self, operator):
        return Principals(self.sandbox.settings, self.sandbox.settings.api).issue_token(operator)

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=f"{self.sandbox.api_url}/v1/lanes/{self.ispb}", headers=headers, trust_env=False, timeout=30
        )

    def operator(self, name="operator"):
        return self.client(self.token(name))

    def by_two(self, name, **arguments):
        proposal = act(self.operator(), name, **arguments).raise_for_status().json()["proposal_id"]
        return act(self.operator("second-operator"), "confirm", proposal_id=proposal).raise_for_status().json()

    def order(self, **changes):
        return people.payment(self.traffic.random, **{"order_id": os.urandom(6).hex()} | changes)

    def pay(self, **changes):
        return self.core.post("/payments", params={"wait": 20}, json=self.order(**changes)).json()

    def rows(self, name, wanted=lambda rows: rows):
        """The list, once it is as wanted."""
        with self.operator() as operator:
            assert wait_for(lambda: wanted(operator.get(f"/lists/{name}").json()["rows"]), 60)
            return operator.get(f"/lists/{name}").json()["rows"]

    def from_spi(self, kind, compose):
        """Delivers a message that the simulator would never send."""
        signer = signer_in(self.sandbox.folder, "spi-signing")
        now = wall_clock()
        message_id = ids.mint_message_id(ids.SPI_ISPB, now, os.urandom(11))
        unsigned = envelope.write(
            kind, kind.versions[-1], compose(message_id, now), ids.SPI_ISPB, self.ispb, message_id, now
        )
        self.sandbox.control(f"/raw/{self.ispb}", signer.sign(unsigned))

    def orphan(self):
        name = ids.mint_operation_id("E", people.OTHER_BANK, wall_clock(), os.urandom(11))
        entry = camt054.Entry(
            query_id="M" + "0" * 31,
            owner_ispb=self.ispb,
            amount_cents=4200,
            side="CRDT",
            status="BOOK",
            domain="PMNT",
            family="RRCT",
            subfamily="DMCT",
            source="PACS.008",
            end_to_end_id=name,
            accounting_date="2027-01-04",
            settled_at=wall_clock(),
            payer_ispb=people.OTHER_BANK,
        )
        self.from_spi(camt054.TYPE, lambda *head: camt054.Entries(*head, [entry]))
        return name

    def contradict(self, name):
        status = pacs002.Status(name, name, "RJCT", [pacs002.Reason("AB03")])
        self.from_spi(pacs002.TYPE, lambda *head: pacs002.Statuses(*head, [status]))


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def bank(request, kafka, new_ispb, tmp_path_factory):
    is_shared = getattr(request, "param", None) == "postgresql"
    ispbs = (new_ispb(), new_ispb())
    hook = tmp_path_factory.mktemp("hook") / "url"
    with HTTPServer((HOST, 0), _Webhook) as server:
        server.notices = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook.write_text(f"json://{HOST}:{server.server_port}/")
        settings = {"notify": {"urls": [{"file": str(hook)}], "group_for": "1s"}, "timing": {"stuck_after": "1m"}}
        settings["controls"] = {"rules": [{"name": "large", "maximum_cents": 10_000_00, "approvals": 1}]}
        outsider = {"operators": {"outsider": {"subject": "outsider", "roles": {ispbs[1]: list(ROLES)}}}}
        options = Options(ispbs, settings=settings, api=True, postgresql=is_shared, shared_settings=outsider)
        with Sandbox(options, kafka) as sandbox, Traffic(sandbox) as traffic:
            yield Bank(sandbox, traffic, server.notices)
            assert all(child.alive for child in sandbox.children), [child.last_words() for child in sandbox.children]
        server.shutdown()
