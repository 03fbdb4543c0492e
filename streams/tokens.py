"""Gives aiokafka the tokens of SASL's OAUTHBEARER."""

import asyncio
from collections.abc import Callable

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError


class Tokens(AbstractTokenProvider):
    def __init__(self, fetch: Callable[[], str], extensions: dict[str, str]) -> None:
        self._fetch = fetch
        self._extensions = extensions

    async def token(self) -> str:
        """A new one for each connection."""
        try:
            return await asyncio.to_thread(self._fetch)
        except Exception as error:
            # The only kind of error after which aiokafka connects again.
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions
