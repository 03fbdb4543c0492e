"""SASL's PLAIN and OAUTHBEARER, as a managed Kafka asks for them, with both of Cabine's Kafka clients."""

import asyncio
import json
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cabine.config import kafka as kafka_config
from cabine.config.settings import KafkaSettings, OAuthSettings, SaslSettings, Secret
from cabine.sandbox.servers.children import HOST
from cabine.sandbox.servers.kafka import ADMIN, Kafka
from cabine.streams import admin
from cabine.streams.edge import Publisher
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.seal import Seals
from tests.streams.counter import TOTALS

PASSWORD = "right"
SECURITY = "org.apache.kafka.common.security"
MECHANISMS = {
    "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN,OAUTHBEARER",
    "listener.name.sasl_ssl.plain.sasl.jaas.config": (
        f'{SECURITY}.plain.PlainLoginModule required user_{ADMIN}="{PASSWORD}";'
    ),
    # Kafka's own validator for tests, which takes a token that has no signature.
    "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
        f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
    ),
}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_known = self.headers["Authorization"] == "Basic " + b64encode(f"{ADMIN}:{PASSWORD}".encode()).decode()
        claims = {"sub": ADMIN, "exp": int(time.time()) + 600, "scope": form.partition("scope=")[2]}
        parts = (
            urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in ({"alg": "none"}, claims)
        )
        body = json.dumps({"access_token": ".".join(parts) + "."} if is_known else {"error": "invalid_client"}).encode()
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def sign_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sasl")
    with Kafka(folder, secure=True, more=MECHANISMS) as kafka, ThreadingHTTPServer((HOST, 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()

        def lane(mechanism, password):
            (folder / "password").write_text(password)
            oauth = OAuthSettings(
                token_url=f"http://{HOST}:{provider.server_port}/token", scope="kafka", extensions={"a": "b"}
            )
            sasl = SaslSettings(
                user=ADMIN,
                password=Secret(file=folder / "password"),
                mechanism=mechanism,
                oauth=oauth if mechanism == "OAUTHBEARER" else None,
            )
            cluster = kafka_config.cluster(KafkaSettings(bootstrap=kafka.bootstrap, ca=kafka.ca, sasl=sasl))
            return Lane(f"test.{mechanism}", cluster, Seals({"1": b"k" * 32}, "1"))

        yield lane
        provider.shutdown()


@pytest.mark.parametrize("mechanism", ["PLAIN", "OAUTHBEARER"])
def test_both_clients_sign_in(sign_in, mechanism):
    lane = sign_in(mechanism, PASSWORD)
    admin.create(lane, [TOTALS], 1)

    async def publish():
        async with Publisher(lane) as publisher:
            await publisher.publish((TOTALS, "a", 1))

    asyncio.run(publish())
    assert [lane.open(*each) for each in lane.history(TOTALS)] == [1]


@pytest.mark.parametrize("mechanism", ["PLAIN", "OAUTHBEARER"])
def test_a_wrong_secret_says_so(sign_in, mechanism):
    lane = sign_in(mechanism, "hunter2")
    with pytest.raises(Misconfigured, match="refuses the user or password") as error:
        admin.exists(lane.cluster, "any")
    assert "hunter2" not in str(error.value) + repr(lane.cluster)
