"""The credit check: asks the core whether it takes an incoming payment or return."""

from collections.abc import Mapping

import msgspec

from agents import topics
from agents.calls import Service
from agents.outpost import Outpost
from agents.records import CreditCheck
from pix import codes
from pix.facts import CreditChecked
from streams.topic import Topic


class _Verdict(msgspec.Struct):
    accept: bool
    code: str | None = None


class CreditChecker:
    def __init__(self, outpost: Outpost, validators: Mapping[str, Service]) -> None:
        self._outpost, self._validators = outpost, validators

    async def check(self, _: Topic[CreditCheck], key: str, check: CreditCheck) -> None:
        """With no verdict there is nothing to report: the operation's timer refuses the credit."""

        async def failed(why: str) -> bool:
            await self._outpost.alert(
                "credit_check_failing", f"The validator {check.validator} gave no verdict: {why}."
            )
            return True

        verdict = await self._validators[check.validator].call(check.request, _Verdict, check.deadline_at, failed)
        if verdict is not None:
            # A refusal stands even if its code is not one that a receiver may give.
            code = verdict.code if verdict.code in (*codes.RAISED_BY_RECEIVER, "ED05") else "DS04"
            await self._outpost.publish((topics.operations, key, CreditChecked(None if verdict.accept else code)))
