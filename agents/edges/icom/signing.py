"""Signs with the link's keys, wherever they are, without ever holding up its event loop."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from math import inf

from cabine.spi.envelope import Unsigned
from cabine.spi.signature import Signer

# Its own, so that an HSM that hangs takes no thread from anything else.
_HSM_THREAD = ThreadPoolExecutor(1, "hsm")


class Signing:
    def __init__(self, signers: Mapping[str, Signer]) -> None:
        """`signers` is by certificate id, and may change. The first signs what the link itself writes."""
        self.signers = signers
        # On the monotonic clock.
        self.signed_at_s = -inf

    @property
    def first(self) -> Signer:
        return next(iter(self.signers.values()))

    async def sign(self, signer: Signer, message: Unsigned) -> bytes:
        """Raises `SigningUnavailable`, or waits for as long as an HSM hangs."""
        if signer.blocks:
            xml = await asyncio.get_running_loop().run_in_executor(_HSM_THREAD, signer.sign, message)
        else:
            xml = signer.sign(message)
        self.signed_at_s = time.monotonic()
        return xml
