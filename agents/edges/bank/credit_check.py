"""The credit check: asks the core whether it takes an incoming payment or return."""

from collections.abc import Mapping

import msgspec

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import CreditCheck
from cabine.agents.edges.bank.caller import HttpCaller
from cabine.agents.edges.runner import EdgeRunner
from cabine.pix import codes
from cabine.pix.facts import CreditChecked
from cabine.streams.topic import Topic


class _Verdict(msgspec.Struct):
    accept: bool
    code: str | None = None


class CreditChecker:
    def __init__(self, runner: EdgeRunner, validators: Mapping[str, HttpCaller]) -> None:
        self._runner, self._validators = runner, validators

    async def check(self, _: Topic[CreditCheck], key: str, check: CreditCheck) -> None:
        """With no verdict there is nothing to report: the operation's timer refuses the credit."""

        async def failed(why: str) -> bool:
            await self._runner.alert("credit_check_failing", f"The validator {check.validator} gave no verdict: {why}.")
            return True

        verdict = await self._validators[check.validator].call(check.request, _Verdict, check.deadline_at, failed)
        if verdict is not None:
            # A refusal stands even if its code is not one that a receiver may give.
            code = verdict.code if verdict.code in (*codes.RAISED_BY_RECEIVER, "ED05") else "DS04"
            await self._runner.publish((topics.operations, key, CreditChecked(None if verdict.accept else code)))
