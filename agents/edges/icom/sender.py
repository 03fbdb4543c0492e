"""The sender: signs each message of the outboxes, archives it, and posts the same bytes until ICOM has them."""

import asyncio
import secrets
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import Literal, NamedTuple

from cabine.agents.contracts import topics
from cabine.agents.contracts.archive import archived
from cabine.agents.contracts.records import LinkReport, Outgoing
from cabine.agents.edges import metrics
from cabine.agents.edges.icom.dispatcher import Dispatcher, Expired
from cabine.agents.edges.icom.signing import Signing
from cabine.agents.edges.runner import EdgeRunner, backoff_s
from cabine.pix.facts import SendReported, Taken
from cabine.pix.time import SECOND, Instant
from cabine.spi.icom import IcomError
from cabine.spi.signature import SigningUnavailable
from cabine.streams.clock import wall_clock
from cabine.streams.topic import Topic

_FAILURES_BEFORE_ALERT = 3


class Route(NamedTuple):
    """Where an outbox's messages wait: the dispatcher of its channel, and its rank there."""

    dispatcher: Dispatcher
    rank: int


class Sender:
    def __init__(self, runner: EdgeRunner, signing: Signing, routes: Mapping[Topic[Outgoing], Route]) -> None:
        self._runner = runner
        self._signing = signing
        self._routes = routes
        # For each outbox, when each message in hand was written, the oldest first.
        self._in_hand: dict[Topic[Outgoing], dict[str, Instant]] = {outbox: {} for outbox in routes}
        for outbox in routes:
            metrics.OUTBOX_AGE_SECONDS.labels(runner.ispb, outbox.name).set_function(partial(self._age_s, outbox))

    def _age_s(self, outbox: Topic[Outgoing]) -> float:
        now = wall_clock()
        return (now - next(iter(list(self._in_hand[outbox].values())), now)) / SECOND

    async def send(self, outbox: Topic[Outgoing], _: str, message: Outgoing) -> None:
        """Sees one message through, and reports to the inbox that it was posted or given up."""
        # Tells this handling of the message from any other, such as one by a link that then died.
        taker = secrets.token_hex(8)
        self._in_hand[outbox][taker] = message.created_at or wall_clock()
        try:
            await self._send(message, taker, self._routes[outbox])
        finally:
            del self._in_hand[outbox][taker]

    async def _send(self, message: Outgoing, taker: str, route: Route) -> None:
        dispatcher, rank = route
        report = partial(self._report, message, taker)

        if why := dispatcher.why_expired(message):
            return await report("gave_up", detail=why)
        xml = await self._sign(dispatcher, message)
        if xml is None:
            return await report("gave_up", detail="it could not be signed in time")
        await self._record_before_posting(message, xml, taker)

        alone = False
        for failures in count():
            try:
                resource_id = await dispatcher.post(message, xml, rank=rank, alone=alone)
                return await report("posted", resource_id=resource_id)
            except Expired as error:
                return await report("gave_up", detail=str(error))
            except IcomError as error:
                if error.malformed and alone:
                    text = f"ICOM will not take a message: {error}."
                    await self._runner.alert("icom_refused", text, subject=message.message_id)
                    return await report("gave_up", detail=str(error))
                # Another message of the same request may be the malformed one.
                alone = alone or error.malformed
                if failures == 0:
                    await report("failed", detail=str(error))
                await alert_if_serious(self._runner, error, failures)
            await asyncio.sleep(backoff_s(failures))
        return None

    async def _sign(self, dispatcher: Dispatcher, message: Outgoing) -> bytes | None:
        """The signed message, or None if it expired while the HSM was failing, or its certificate had yet to come."""
        failures = 0
        while not dispatcher.why_expired(message):
            try:
                if signer := self._signing.signers.get(message.certificate_id):
                    return await self._signing.sign(signer, message.unsigned)
                text = f"A message names the certificate {message.certificate_id}, which the link's settings lack."
                await self._runner.alert("unknown_signing_certificate", text, subject=message.message_id)
            except SigningUnavailable as error:
                await self._runner.alert("signing_failing", f"The HSM does not sign: {error}.")
            failures += 1
            await asyncio.sleep(backoff_s(failures))
        return None

    async def _record_before_posting(self, message: Outgoing, xml: bytes, taker: str) -> None:
        """Archives the signed bytes, and tells the message's operations that from now on the SPI may have it."""
        copy = archived(
            ispb=self._runner.ispb,
            direction="outgoing",
            at=wall_clock(),
            definition=message.unsigned.definition,
            message_id=message.message_id,
            resource_id=None,
            xml=xml,
        )
        keys = message.operation_keys if message.needs_taking else []
        await self._runner.publish(copy, *[(topics.operations, key, Taken(taker)) for key in keys])

    async def _report(
        self,
        message: Outgoing,
        taker: str,
        result: Literal["posted", "failed", "gave_up"],
        *,
        resource_id: str | None = None,
        detail: str | None = None,
    ) -> None:
        fact = SendReported(
            result=result,
            message_id=message.message_id,
            role=message.role,
            taker=taker,
            at=wall_clock(),
            resource_id=resource_id,
            detail=detail,
        )
        await self._runner.publish((topics.inbox, message.message_id, LinkReport(fact, message.operation_keys)))


async def alert_if_serious(runner: EdgeRunner, error: IcomError, failures: int) -> None:
    """Alerts at once if ICOM refuses us, and otherwise once requests keep failing. A 429 is routine."""
    if error.status == HTTPStatus.FORBIDDEN:
        await runner.alert("icom_refused", "ICOM refuses our certificate, ISPB or address: HTTP 403.")
    elif error.status != HTTPStatus.TOO_MANY_REQUESTS and failures >= _FAILURES_BEFORE_ALERT:
        await runner.alert("icom_unreachable", f"Requests to ICOM keep failing: {error}.")
