"""Certificates that expire, are renewed or are revoked, and an ICOM that moves."""

import asyncio
import socket
import ssl
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from cabine.config import lanes
from cabine.config.settings import KeyPair, Secret
from cabine.config.tls import Tls
from cabine.sandbox.authority import Authority
from cabine.sandbox.servers.children import HOST, free_port
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.spi import icom
from cabine.spi.icom import Icom, IcomError

OTHER_HOST = "127.0.0.2"


class Rig:
    """A server on two addresses of loopback. It notes where each request came to, and whose certificate it had."""

    def __init__(self, folder):
        self.folder = folder
        self.authority = Authority()
        self.authority.root.save(folder, "ca")
        self.server = self.authority.issue("server")
        self.server.save(folder, "server")
        self.authority.issue("first").save(folder, "client")
        self.revoke()
        self.seen = []

    def revoke(self, *certificates):
        """The list is long out of date, which must not matter."""
        then = datetime.now(UTC) - timedelta(days=9)
        builder = x509.CertificateRevocationListBuilder(self.server.certificate.issuer, then, then + timedelta(hours=1))
        for each in certificates:
            builder = builder.add_revoked_certificate(x509.RevokedCertificateBuilder(each.serial_number, then).build())
        crl = builder.sign(self.authority.root.key, hashes.SHA256())
        (self.folder / "ac.crl").write_bytes(crl.public_bytes(serialization.Encoding.DER))

    async def _answer(self, request):
        subject = dict(each for [each] in request.transport.get_extra_info("peercert")["subject"])
        self.seen.append((request.transport.get_extra_info("sockname")[0], subject["commonName"]))
        await asyncio.sleep(float(request.query.get("wait", 0)))
        return web.Response(status=204 if "stream" in request.path else 200)

    @asynccontextmanager
    async def client(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.folder / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        runner = web.ServerRunner(web.Server(self._answer))
        await runner.setup()
        port = free_port()
        for host in (HOST, OTHER_HOST):
            await web.TCPSite(runner, host, port, ssl_context=context).start()
        pair = KeyPair(certificate=self.folder / "client.pem", key=Secret(file=self.folder / "client.key"))
        self.tls = Tls("icom", self.folder / "ca.pem", pair, (self.folder / "ac.crl",))
        async with aclosing(Icom(f"https://localhost:{port}", "12345678", self.tls, 5)) as client:
            following = asyncio.create_task(client.follow_changes())
            await asyncio.sleep(0.1)
            yield client
            following.cancel()
        await runner.cleanup()

    async def renew(self):
        self.tls.renew()
        await asyncio.sleep(1.5)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    rig.address = HOST
    monkeypatch.setattr(socket, "getaddrinfo", _resolving_to(rig))
    return rig


def _resolving_to(rig, resolve=socket.getaddrinfo):
    return lambda host, *more, **named: resolve(
        rig.address if host in ("localhost", b"localhost") else host, *more, **named
    )


def test_a_renewed_certificate_is_taken_and_no_request_under_way_fails(rig):
    async def run():
        async with rig.client() as client:
            await client.ping()
            poll = asyncio.create_task(client.pull(client.start_url.copy_with(query=b"wait=4")))
            await asyncio.sleep(0.5)
            renewed = rig.authority.issue("second")
            # Half a renewal changes nothing.
            (rig.folder / "client.pem").write_bytes(renewed.certificate.public_bytes(serialization.Encoding.PEM))
            await rig.renew()
            await client.ping()
            renewed.save(rig.folder, "client")
            await rig.renew()
            await client.ping()
            await poll

    asyncio.run(run())
    assert [name for _, name in rig.seen] == ["first", "first", "first", "second"]


def test_a_certificate_that_is_not_valid_replaces_none_that_is_and_a_strangers_is_suspected(rig):
    async def run():
        async with rig.client() as client:
            rig.authority.issue("expired", days=-1).save(rig.folder, "client")
            await rig.renew()
            await client.ping()
            assert "expired on" in rig.tls.refusal
            Authority().issue("stranger").save(rig.folder, "client")
            await rig.renew()
            with pytest.raises(IcomError, match=r"since `icom\.tls` was changed to CN=stranger"):
                await client.ping()

    asyncio.run(run())


def test_an_expired_certificate_of_ours_or_theirs_is_named(rig):
    async def failure():
        async with rig.client() as client:
            with pytest.raises(IcomError) as error:
                await client.ping()
            return str(error.value)

    rig.authority.issue("expired", days=-1).save(rig.folder, "client")
    assert "our certificate, `icom.tls`, expired on" in asyncio.run(failure())
    rig.authority.issue("expired", days=-1).save(rig.folder, "server")
    assert "the server is not trusted: certificate has expired" in asyncio.run(failure())


def test_a_server_is_sent_nothing_once_its_certificate_is_revoked(rig):
    async def run():
        async with rig.client() as client:
            await client.ping()
            rig.revoke(rig.server.certificate)
            await rig.renew()
            with pytest.raises(IcomError, match=r"revoked in `icom\.crls`"):
                await client.ping()

    asyncio.run(run())
    assert len(rig.seen) == 1


def test_it_follows_icoms_name_to_a_new_address(rig, monkeypatch):
    async def run():
        async with rig.client() as client:
            await client.ping()
            rig.address = OTHER_HOST
            await asyncio.sleep(2.5)
            await client.ping()

    monkeypatch.setattr(icom, "RESOLVE_EVERY_S", 1)
    asyncio.run(run())
    assert [address for address, _ in rig.seen] == [HOST, OTHER_HOST]


def test_each_certificate_is_warned_of_once_from_30_days_before(secure_kafka, new_ispb):
    with Sandbox(Options((new_ispb(),), bare=True), secure_kafka) as sandbox:
        sandbox.authority.issue(sandbox.ispb, days=29).save(sandbox.folder, f"{sandbox.ispb}-tls")
        sandbox.authority.issue("SPI", days=-1).save(sandbox.folder, "spi-signing")
        sandbox.authority.issue("ours", days=31).save(sandbox.folder, f"{sandbox.ispb}-signing")
        lanes.create(sandbox.settings, sandbox.ispb)
        port = free_port()
        sandbox.add_worker(sandbox.ispb)
        link = sandbox.add_link(sandbox.ispb)
        link.stop()
        link.command += ["--probes", str(port)]
        link.start()
        with Traffic(sandbox) as traffic:

            def warnings():
                found = [(each["kind"], each["subject"]) for each in traffic.read("alerts")]
                return sorted(each for each in found if each[0].startswith("certificate"))

            expected = [
                ("certificate_expired", "icom.spi_certificates"),
                ("certificate_expiring", "credit_check.tls"),
                ("certificate_expiring", "icom.tls"),
            ]
            assert traffic.until(lambda: len(warnings()) >= len(expected) and link.ready())
            traffic.run(5)
            assert warnings() == expected
        metrics = httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False).text
        for name in ("icom.tls", "icom.ca", "icom server", "signing", "kafka.ca", "kafka server"):
            assert f'cabine_certificate_expiry_seconds{{certificate="{name}"' in metrics
