"""The link's own pibr.001. They and their echoes say nothing, and are neither stored nor archived."""

import re
import secrets
from collections import deque

from cabine.agents.contracts import keys
from cabine.agents.edges.icom.signing import Signing
from cabine.pix import ids
from cabine.spi import envelope
from cabine.spi.icom import Icom
from cabine.spi.messages import pibr001
from cabine.streams.clock import wall_clock
from cabine.tables.inbound_dedup import SentMessage

_REFERENCE = re.compile(rb"Ref>([A-Za-z0-9+/=]{1,65})<")
_REMEMBERED = 20


class Echoes:
    def __init__(self, ispb: str, signing: Signing, version: str) -> None:
        self._ispb = ispb
        self._signing = signing
        self._version = version
        self._token = secrets.token_hex(16)
        # The MsgId of each of the latest, and the ways in which an admi.002 may cite it.
        self._latest: deque[tuple[str, list[str]]] = deque(maxlen=_REMEMBERED)

    async def sign(self) -> tuple[str, bytes]:
        """A new one, with its MsgId."""
        now = wall_clock()
        message_id = ids.mint_message_id(self._ispb, now, secrets.token_bytes(11))
        unsigned = envelope.write(
            pibr001.TYPE,
            version=self._version,
            body=pibr001.Echo(message_id, now, self._token),
            sender=self._ispb,
            recipient=ids.SPI_ISPB,
            message_id=message_id,
            at=now,
        )
        return message_id, await self._signing.sign(self._signing.first, unsigned)

    async def post(self, icom: Icom, message_id: str, xml: bytes) -> None:
        references = [message_id]
        self._latest.append((message_id, references))
        if resource_id := (await icom.post([xml]))[0]:
            references += [resource_id, "R" + resource_id]

    def is_reply(self, data: bytes) -> bool:
        return b"/pibr.002/" in data[:512] and self._token.encode() in data

    def refused_by(self, data: bytes) -> tuple[str, SentMessage] | None:
        """If this is an admi.002 about one of them: what the inbox needs to know of that, with its key."""
        if b"/admi.002/" in data[:512] and (match := _REFERENCE.search(data)):
            reference = match[1].decode()
            for message_id, references in self._latest:
                if reference in references:
                    return keys.reference_key(self._ispb, reference), SentMessage(message_id, "exchange", [])
        return None
