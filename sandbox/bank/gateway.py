"""Plays the bank's STR gateway: it settles each liquidity request at the simulator, and replies."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from cabine.agents.contracts import topics
from cabine.client import OrderClient
from cabine.config import lanes
from cabine.config.settings import Settings
from cabine.streams import admin


class Gateway:
    def __init__(self, settings: Settings, ispb: str, client_id: str, control: Callable[[str, Any], Any]) -> None:
        lane = admin.attach(lanes.declared(settings, ispb), [topics.str_requests])
        self._reader = lane.reader(dict.fromkeys(lane.places(topics.str_requests)))
        self._client = OrderClient(settings, ispb, client_id)
        self._control = control

    def close(self) -> None:
        with closing(self._reader):
            self._client.close()

    def settle_requests(self) -> None:
        for _, message in self._reader.read(0):
            request = topics.str_requests.decode(message.value() or b"")
            is_deposit = request["code"] in ("LPI0001", "LPI0002")
            cents = request["amount_cents"] if is_deposit else -request["amount_cents"]
            reply = self._control(f"/liquidity/{request['lane']}", {"cents": cents})
            number = request["control_number"]
            self._client.write(topics.str_replies.name, number, reply | {"control_number": number})
