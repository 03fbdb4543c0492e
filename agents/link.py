"""A lane's edges. Any number of replicas may run; the one that owns the outboxes is the link, and talks to ICOM."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from agents import credit_check, topics
from agents.dispatcher import Dispatcher
from agents.outpost import Outpost
from agents.reader import Reader
from agents.sender import Sender
from spi.bucket import Bucket
from spi.icom import Icom
from spi.signature import Signer
from streams.edge import Edge, cancel, vital

# For each outbox. Enough to fill every POST, and few enough that signing a backlog never holds up an answer.
_MESSAGES_IN_HAND = 120


async def run_link(
    outpost: Outpost, icom: Icom, signers: Mapping[str, Signer], bucket: Bucket, stopping: asyncio.Event
) -> None:
    dispatcher = Dispatcher(icom, bucket)
    sender = Sender(outpost, signers, dispatcher)

    @asynccontextmanager
    async def active() -> AsyncIterator[None]:
        posting = vital(dispatcher.run())
        async with Reader(outpost, icom):
            yield
            await cancel([posting])

    outboxes = list(topics.OUTBOXES)
    await Edge(outpost.publisher, "link", outboxes, sender.send, _MESSAGES_IN_HAND, outpost.on_parked, active).run(
        stopping
    )


async def run_credit_check(outpost: Outpost, session: aiohttp.ClientSession, url: str, stopping: asyncio.Event) -> None:
    check, concurrency = credit_check.CreditChecker(outpost, session, url).check, credit_check.CONCURRENCY
    await Edge(outpost.publisher, "credit-check", [topics.credit_checks], check, concurrency, outpost.on_parked).run(
        stopping
    )
