"""The sender: signs each message of the outboxes, archives it, and posts the same bytes until ICOM has them."""

import asyncio
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Literal

from cabine.agents.contracts import topics
from cabine.agents.contracts.archive import archived
from cabine.agents.contracts.records import LinkReport, Outgoing
from cabine.agents.edges.icom.dispatcher import Dispatcher, Expired
from cabine.agents.edges.runner import EdgeRunner, backoff_s
from cabine.pix.facts import SendReported, Taken
from cabine.spi.icom import IcomError
from cabine.spi.signature import Signer, SigningUnavailable
from cabine.streams.clock import wall_clock
from cabine.streams.topic import Topic

_FAILURES_BEFORE_ALERT = 3
# Its own, so that an HSM that hangs takes no thread from anything else.
_HSM_THREAD = ThreadPoolExecutor(1, "hsm")


class Sender:
    def __init__(
        self,
        runner: EdgeRunner,
        signers: Mapping[str, Signer],
        routes: Mapping[Topic[Outgoing], tuple[Dispatcher, int]],
    ) -> None:
        """`routes` has each outbox's dispatcher, and its rank there."""
        self._runner, self._signers, self._routes = runner, signers, routes

    async def send(self, outbox: Topic[Outgoing], _: str, message: Outgoing) -> None:
        runner, message_id, taker = self._runner, message.message_id, secrets.token_hex(8)
        dispatcher, rank = self._routes[outbox]

        async def report(
            result: Literal["posted", "failed", "gave_up"], resource_id: str | None = None, detail: str | None = None
        ) -> None:
            fact = SendReported(result, message_id, message.role, taker, wall_clock(), resource_id, detail)
            await runner.publish((topics.inbox, message_id, LinkReport(fact, message.operation_keys)))

        if why := dispatcher.barred(message):
            return await report("gave_up", detail=why)
        signer = self._signers.get(message.certificate_id)
        if signer is None:
            text = f"A message names the certificate {message.certificate_id}, which the link's settings lack."
            await runner.alert("unknown_signing_certificate", text, message_id)
            return await report("gave_up", detail="no key for its certificate")

        xml = await self._sign(signer, dispatcher, message)
        if xml is None:
            return await report("gave_up", detail="it could not be signed in time")
        takings = [(topics.operations, key, Taken(taker)) for key in message.operation_keys if message.needs_taking]
        definition = message.unsigned.definition
        await runner.publish(
            archived(runner.ispb, "outgoing", wall_clock(), definition, message_id, None, xml), *takings
        )

        alone = False
        for failures in count():
            try:
                return await report("posted", await dispatcher.post(rank, message, xml, alone))
            except Expired as error:
                return await report("gave_up", detail=str(error))
            except IcomError as error:
                if error.malformed and alone:
                    await runner.alert("icom_refused", f"ICOM will not take a message: {error}.", message_id)
                    return await report("gave_up", detail=str(error))
                # Another message of the same request may be the malformed one.
                alone = alone or error.malformed
                if failures == 0:
                    await report("failed", detail=str(error))
                await alert_on(runner, error, failures)
            await asyncio.sleep(backoff_s(failures))
        return None

    async def _sign(self, signer: Signer, dispatcher: Dispatcher, message: Outgoing) -> bytes | None:
        if not signer.blocks:
            return signer.sign(message.unsigned)
        failures = 0
        while not dispatcher.barred(message):
            try:
                return await asyncio.get_running_loop().run_in_executor(_HSM_THREAD, signer.sign, message.unsigned)
            except SigningUnavailable as error:
                await self._runner.alert("signing_failing", f"The HSM does not sign: {error}.")
                await asyncio.sleep(backoff_s(failures := failures + 1))
        return None


async def alert_on(runner: EdgeRunner, error: IcomError, failures: int) -> None:
    if error.status == 403:
        await runner.alert("icom_refused", "ICOM refuses our certificate, ISPB or address: HTTP 403.")
    elif error.status != 429 and failures >= _FAILURES_BEFORE_ALERT:
        await runner.alert("icom_unreachable", f"Requests to ICOM keep failing: {error}.")
