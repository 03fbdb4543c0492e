"""Antifraud: asks the bank's engine about each order, once its id is minted and before anything is signed."""

import time
from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.agents.contracts.audit import audited
from cabine.agents.edges.bank.caller import HttpCaller
from cabine.agents.edges.runner import EdgeRunner
from cabine.pix.codes import Rejection
from cabine.pix.facts import Screened, Screening
from cabine.pix.screening import NO_VERDICT
from cabine.pix.time import to_text
from cabine.streams.clock import wall_clock
from cabine.streams.topic import Topic

# The circuit opens after this many failures with no success between them, and then lets one call by each second.
_FAILURES_TO_OPEN = 20
_TRIAL_EVERY_S = 1


class _Verdict(msgspec.Struct):
    status: str
    codigo: Any = None
    mensagem: Any = None


def _request(order: Screening) -> dict[str, Any]:
    transfer, context = order.transfer, order.context
    origin = msgspec.structs.asdict(order.payer) | {"name": getattr(transfer, "payer_name", None)}
    destination = msgspec.structs.asdict(order.receiver) | {"pix_key": getattr(transfer, "pix_key", None)}
    return {
        "id": transfer.operation_id,
        "end_to_end_id": transfer.end_to_end_id,
        "kind": order.kind,
        "amount_cents": transfer.amount_cents,
        "time": to_text(getattr(transfer, "accepted_at", 0) or wall_clock()),
        **{name: getattr(context, name) for name in ("channel", "user", "user_agent", "ip")},
        "origin": origin,
        "destination": destination,
    }


class Antifraud:
    def __init__(self, runner: EdgeRunner, caller: HttpCaller) -> None:
        self._runner, self._caller = runner, caller
        self._failures, self._trial_at_s = 0, 0.0

    async def check(self, _: Topic[Screening], key: str, order: Screening) -> None:
        request, errors = _request(order), []

        async def failed(why: str) -> bool:
            errors.append(why)
            self._failures += 1
            await self._runner.alert("antifraud_failing", f"The antifraud service gave no verdict: {why}.")
            return self._failures < _FAILURES_TO_OPEN

        verdict = None
        if self._failures < _FAILURES_TO_OPEN or time.monotonic() >= self._trial_at_s:
            self._trial_at_s = time.monotonic() + _TRIAL_EVERY_S
            verdict = await self._caller.call(request, _Verdict, order.deadline_at, failed)
        else:
            errors.append("the circuit is open")

        result, rejection = "unavailable", NO_VERDICT
        if verdict is not None:
            self._failures, result = 0, "approved" if verdict.status == "Aprovado" else "refused"
            rejection = Rejection("antifraud", "antifraud", "FRAD", f"{verdict.codigo}: {verdict.mensagem}"[:500])
        exchange, name = {"request": request, "answer": verdict, "errors": errors}, order.transfer.operation_id
        # The record first, so that no order goes on from an exchange that `audit` lacks.
        await self._runner.publish(
            audited(self._runner.ispb, wall_clock(), "cabine", "antifraud", name, result, exchange)
        )
        await self._runner.publish(
            (topics.operations, key, Screened("antifraud", None if result == "approved" else rejection))
        )
