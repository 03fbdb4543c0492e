"""Customers' own limits: setting one, and looking up what an account has left."""

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions
from cabine.agents.contracts.actions import Command
from cabine.pix import documents, limits
from cabine.pix.facts import Party
from cabine.pix.limits import Account
from cabine.pix.time import to_text
from cabine.streams.lane import Refused


def _payer(task: Task, action: actions.OnAccount) -> Party:
    return Party(action.payer_ispb or task.ispb, action.payer_document, action.payer_branch, action.payer_account)


def _account_key(task: Task, action: actions.OnAccount, _: Command) -> str:
    return limits.account_key(_payer(task, action))


@topology.limits.obeys(actions.SetCustomerLimit, key=_account_key)
def set_limit(task: Task, key: str, action: actions.SetCustomerLimit, command: Command) -> Result:
    payer = _payer(task, action)
    account = _account(task, key, payer)
    regulatory = task.controls().customer_limits
    if why := limits.why_ineffective(action.limit, action.value, payer, regulatory):
        raise Refused("not_allowed", why)
    effective_at = account.choose(action.limit, action.value, regulatory, command.issued_at)
    task.tables.accounts[key] = account
    return {"effective_at": to_text(effective_at)}


@topology.limits.obeys(actions.RemainingLimits, key=_account_key)
def look_up_remaining(task: Task, key: str, action: actions.RemainingLimits, _: Command) -> Result:
    payer = _payer(task, action)
    return {"remaining_cents": limits.remaining(_account(task, key, payer), payer, task.controls(), task.now)}


def _account(task: Task, key: str, payer: Party) -> Account:
    """The account's row. Refuses a payer that no order could be charged to."""
    if payer.branch is None:
        raise Refused("not_allowed", "payer_branch is part of an account's name: give it, or 0 if there is none")
    if not documents.checks_out(payer.document):
        raise Refused("not_allowed", "payer_document has wrong check digits")
    if payer.ispb not in task.policy().participants:
        raise Refused("not_allowed", "payer_ispb is not this lane, nor one of its indirect participants")
    return task.tables.accounts.find(key) or Account()
