"""Signing and verifying a pacs.008 of one payment with RSA-2048, beside the JDK's XMLDSig."""

import subprocess
import tempfile
from pathlib import Path
from random import Random

from benchmarks.measure import each_us
from cabine.pix import ids
from cabine.pix.transfers import Payment
from cabine.sandbox import people
from cabine.sandbox.authority import Authority
from cabine.sandbox.servers import programs
from cabine.sandbox.system import ISPB
from cabine.sandbox.traffic import Json
from cabine.spi import envelope, signature, xml
from cabine.spi.messages import pacs008
from cabine.streams.clock import wall_clock

_ROOT = Path(__file__).parent.parent
_SOURCES = _ROOT / "tests" / "spi" / "Xmldsig.java", _ROOT / "benchmarks" / "peers" / "TimeXmldsig.java"


def payments(count: int) -> envelope.Unsigned:
    random = Random(1)
    now = wall_clock()
    names = [ids.mint_operation_id("E", ISPB, now, random.randbytes(11)) for _ in range(count)]
    found = [Payment(**people.payment(random, payer_ispb=ISPB, accepted_at=now, end_to_end_id=name)) for name in names]
    message_id = ids.mint_message_id(ISPB, now, random.randbytes(11))
    body = pacs008.Payments(message_id, now, "PAGPRI", found)
    version = pacs008.TYPE.versions[-1]
    return envelope.write(
        pacs008.TYPE, version, body, sender=ISPB, recipient=ids.SPI_ISPB, message_id=message_id, at=now
    )


def run() -> Json:
    issued = Authority().issue("signer")
    signer = signature.Signer(*issued)
    trust = signature.Trust([issued.certificate])
    message = payments(1)
    unsigned = message.to_bytes()
    signed = signer.sign(message)
    now = wall_clock()

    def sign() -> bytes:
        """Signs from bytes, as the JDK does. A lane is spared this parse, since its writer's text is canonical."""
        found = envelope.read(unsigned)
        header, document = (xml.canonical(each).decode().partition(">")[2] for each in found.root)
        texts = header.removesuffix("<Sgntr></Sgntr></AppHdr>"), document.removesuffix("</Document>")
        return signer.sign(envelope.Unsigned(found.definition, *texts))

    assert sign() == signed
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        java = programs.java()
        issued.save(folder, "signer")
        (folder / "unsigned").write_bytes(unsigned)
        (folder / "signed").write_bytes(signed)
        subprocess.run([java, "-m", "jdk.compiler/com.sun.tools.javac.Main", "-d", folder, *_SOURCES], check=True)
        command = [java, "TimeXmldsig", "signer.pem", "signer.key", "unsigned", "signed"]
        jdk_sign_us, jdk_verify_us = map(float, subprocess.check_output(command, cwd=folder).split())
    sign_us = each_us(sign, 500)
    verify_us = each_us(lambda: trust.verify(signature.examine(envelope.read(signed)), now), 2000)
    figures = {"sign_us": sign_us, "verify_us": verify_us, "jdk_sign_us": jdk_sign_us, "jdk_verify_us": jdk_verify_us}
    ratios = {"sign_ratio": jdk_sign_us / sign_us, "verify_ratio": jdk_verify_us / verify_us}
    return {name: round(value, 2) for name, value in (ratios | figures).items()}
