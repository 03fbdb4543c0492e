"""A TCP proxy on loopback, with the faults of a bad network."""

import asyncio
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from cabine.sandbox.servers.children import HOST

# half-open: the connections that exist go silent for good, and new ones work.
# cut:       so do new ones, until it is healed.
# stall:     nothing passes until it is healed, and then all of it does.
# reset:     the connections that exist get an RST.
Fault = Literal["half-open", "cut", "stall", "reset", "heal"]
_LINGER_0 = struct.pack("ii", 1, 0)


@dataclass(eq=False)
class _Connection:
    is_silent: bool
    writers: list[asyncio.StreamWriter] = field(default_factory=list)


class Proxy:
    def __init__(self) -> None:
        self._connections: set[_Connection] = set()
        self._is_cut = False
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def forward(self, port: int, to_port: int) -> None:
        await asyncio.start_server(partial(self._serve, to_port), HOST, port)

    def cause(self, fault: Fault) -> int:
        """Returns how many connections it met."""
        self._is_cut = fault == "cut"
        if fault == "stall":
            self._flowing.clear()
        else:
            self._flowing.set()
        for connection in self._connections:
            connection.is_silent |= fault in ("half-open", "cut")
            for writer in connection.writers if fault == "reset" else ():
                with suppress(OSError, AttributeError):
                    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER_0)
                writer.transport.abort()
        return len(self._connections)

    async def _serve(self, to_port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        connection = _Connection(is_silent=self._is_cut, writers=[to_client])
        self._connections.add(connection)
        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection(HOST, to_port)
            connection.writers.append(to_server)
            await asyncio.gather(
                self._copy(connection, from_client, to_server), self._copy(connection, from_server, to_client)
            )
        self._connections.remove(connection)
        for writer in connection.writers:
            writer.close()

    async def _copy(self, connection: _Connection, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(256 * 1024):
                await self._flowing.wait()
                if not connection.is_silent and not sink.is_closing():
                    sink.write(data)
                    await sink.drain()
        await self._flowing.wait()
        # Not even its end gets through a silent connection.
        if not connection.is_silent:
            sink.close()
