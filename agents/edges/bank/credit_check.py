"""The credit check: asks the core whether it takes an incoming payment or return."""

from collections.abc import Mapping

import msgspec

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import CreditCheck
from cabine.agents.edges.bank.caller import HttpCaller
from cabine.agents.edges.runner import EdgeRunner
from cabine.pix import codes
from cabine.pix.facts import CreditChecked
from cabine.streams.clock import wall_clock
from cabine.streams.topic import Topic

_CODES_OF_A_RECEIVER = (*codes.RAISED_BY_RECEIVER, "ED05")


class _Verdict(msgspec.Struct):
    accept: bool
    code: str | None = None

    def refusal_code(self) -> str | None:
        """The code for the SPI, if it refuses. A refusal stands even with a code that no receiver may give."""
        if self.accept:
            return None
        return self.code if self.code in _CODES_OF_A_RECEIVER else "DS04"


class CreditChecker:
    def __init__(self, runner: EdgeRunner, validators: Mapping[str, HttpCaller]) -> None:
        self._runner = runner
        self._validators = validators

    async def check(self, _: Topic[CreditCheck], key: str, check: CreditCheck) -> None:
        """Asks the credit's validator, and reports its verdict or its silence."""
        failures = []

        async def on_failure(why: str) -> bool:
            failures.append(why)
            return True

        verdict = await self._validators[check.validator].call(
            check.request, answer_type=_Verdict, useless_at=check.deadline_at, on_failure=on_failure
        )
        if verdict is not None:
            await self._runner.publish((topics.operations, key, CreditChecked(verdict.refusal_code())))
        # Otherwise the SPI's time has run out first, and the operation's own timer says so.
        elif wall_clock() < check.deadline_at and failures:
            silence = f"{', '.join(dict.fromkeys(failures))}, from `{check.validator}`"
            await self._runner.publish((topics.operations, key, CreditChecked("AB09", silence)))
