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
from cabine.pix.time import Instant, to_text
from cabine.streams.clock import wall_clock
from cabine.streams.topic import Topic

_FAILURES_TO_OPEN = 20
_TRIAL_EVERY_S = 1
_MAX_DETAIL_LENGTH = 500


class _Verdict(msgspec.Struct):
    """The engine's answer, in its own field names."""

    status: str
    codigo: Any = None
    mensagem: Any = None


class _CircuitBreaker:
    """Opens after many failures with no success between them, and then lets one call by each second."""

    def __init__(self) -> None:
        self.failures = 0
        self._next_trial_s = 0.0

    @property
    def is_open(self) -> bool:
        return self.failures >= _FAILURES_TO_OPEN

    def admit_call(self) -> bool:
        now_s = time.monotonic()
        if self.is_open and now_s < self._next_trial_s:
            return False
        self._next_trial_s = now_s + _TRIAL_EVERY_S
        return True


def _request(order: Screening) -> dict[str, Any]:
    """What the engine is told of an order. A return has no payer's name, Pix key or time of acceptance."""
    transfer = order.transfer
    origin = msgspec.structs.asdict(order.payer) | {"name": getattr(transfer, "payer_name", None)}
    destination = msgspec.structs.asdict(order.receiver) | {"pix_key": getattr(transfer, "pix_key", None)}
    return {
        "id": transfer.operation_id,
        "end_to_end_id": transfer.end_to_end_id,
        "kind": order.kind,
        "amount_cents": transfer.amount_cents,
        "time": to_text(getattr(transfer, "accepted_at", 0) or wall_clock()),
        "channel": order.context.channel,
        "user": order.context.user,
        "user_agent": order.context.user_agent,
        "ip": order.context.ip,
        "origin": origin,
        "destination": destination,
    }


def _outcome(verdict: _Verdict | None) -> tuple[str, Rejection | None]:
    """The result for `audit`, and the order's rejection unless it was approved."""
    if verdict is None:
        return "unavailable", NO_VERDICT
    if verdict.status == "Aprovado":
        return "approved", None
    detail = f"{verdict.codigo}: {verdict.mensagem}"[:_MAX_DETAIL_LENGTH]
    return "refused", Rejection(by="antifraud", cause="antifraud", code="FRAD", detail=detail)


class Antifraud:
    def __init__(self, runner: EdgeRunner, caller: HttpCaller) -> None:
        self._runner = runner
        self._caller = caller
        self._circuit = _CircuitBreaker()

    async def check(self, _: Topic[Screening], key: str, order: Screening) -> None:
        """Asks the engine, writes the exchange to `audit`, and reports the verdict or the lack of one."""
        request = _request(order)
        verdict, errors = await self._ask(request, order.deadline_at)
        result, rejection = _outcome(verdict)
        exchange = audited(
            ispb=self._runner.ispb,
            now=wall_clock(),
            actor="cabine",
            action="antifraud",
            subject=order.transfer.operation_id,
            result=result,
            detail={"request": request, "answer": verdict, "errors": errors},
        )
        # The exchange first, so that no order goes on from one that `audit` lacks.
        await self._runner.publish(exchange)
        await self._runner.publish((topics.operations, key, Screened("antifraud", rejection)))

    async def _ask(self, request: dict[str, Any], deadline_at: Instant) -> tuple[_Verdict | None, list[str]]:
        """The verdict, if one came, and why each attempt before it failed."""
        if not self._circuit.admit_call():
            return None, ["the circuit is open"]
        errors = []

        async def on_failure(why: str) -> bool:
            errors.append(why)
            self._circuit.failures += 1
            await self._runner.alert("antifraud_failing", f"The antifraud service gave no verdict: {why}.")
            return not self._circuit.is_open

        verdict = await self._caller.call(request, answer_type=_Verdict, useless_at=deadline_at, on_failure=on_failure)
        if verdict is not None:
            self._circuit.failures = 0
        return verdict, errors
