"""What the limits and controls must do, written from docs/controls.md, docs/operators.md and docs/lanes.md.

It imports nothing of the lane's, so that no mistake of the lane's can cancel out here. It reads one journal, in the
order of commit: what the core and the operators asked for, and what the lane published. It never sees a table.

An order *leaves* with the event that makes it `queued`. The gates judged it a little before that, each on its own
partition and by that partition's copy of the controls, and an outsider cannot see exactly when. But once the lane has
caught up, every copy is current and no order is between two gates. So each judgement is placed in a `Span`, the time
since the lane last caught up, and is right if it was right at any moment of that span. That is the model's slack.
Most spans are one instant with one state: only a stall, a race or a stage that is failing makes them longer.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import product
from typing import NamedTuple
from zoneinfo import ZoneInfo

BRASILIA = ZoneInfo("America/Sao_Paulo")
HOUR_MS = 3_600_000
# Until a new window has been counted whole, the first of these that covers it stands in, with its own sixtieth.
STAND_IN_SECONDS = (3600, 86_400, 7 * 86_400)
# What each action changes, where a proposal must not overwrite a change.
SUBJECTS = {
    "stop": "brake",
    "resume": "brake",
    "set-controls": "controls",
    "adjust-participant": "participant",
    "suspend-participant": "participant",
}
# What can still end one member after its batch has passed the gates, if the members' verdicts are read apart.
AFTER_THE_GATES = ("stopped", "brake", "stale", "dismissed")


def local(at):
    return datetime.fromtimestamp(at // 1000, BRASILIA)


def day_of(at):
    return local(at).date()


def night_of(at, start_hour):
    """The date on which the night around `at` began, or None by day."""
    time = local(at)
    if time.hour >= start_hour:
        return time.date()
    return time.date() - timedelta(days=1) if time.hour < 6 else None


def is_open(brake, at):
    start, end, clock = brake.get("start", "00:00"), brake.get("end", "00:00"), f"{local(at):%H:%M}"
    return start <= clock < end if start < end else not end <= clock < start


class Choice(NamedTuple):
    """A customer's own limit: `before` until `effective_at`, and then `after`."""

    before: int | None
    after: int
    effective_at: int


class Participant(NamedTuple):
    suspended: bool = False
    daily_cap_cents: int | None = None


@dataclass(frozen=True)
class Span:
    """Since the lane last caught up: each time at which it worked, and each state that it was in, the latest last."""

    first_line: int
    controls: tuple[dict, ...]
    stopped: tuple[bool, ...]
    participant: tuple[Participant, ...]
    # By account and limit.
    choices: tuple[dict[tuple[str, str], Choice], ...]
    times: tuple[int, ...] = ()
    has_parked: bool = False

    @property
    def brakes(self):
        return [controls.get("brake", {}) for controls in self.controls]


@dataclass
class Order:
    id: str
    cents: int
    # A return has no account, and counts against no customer's limit.
    account: str | None = None
    to_person: bool = False
    user: str | None = None
    batch_id: str | None = None
    batch_size: int | None = None
    send_at: int | None = None

    is_indirect: bool = False
    approvers: set[str] = field(default_factory=set)
    # The last status in which it waited, and when it may have been scheduled.
    waited_as: str | None = None
    scheduled_in: Span | None = None
    left_in: Span | None = None
    left_line: int | None = None
    # The limits and periods that it counts against at every moment of `left_in`, and at any.
    surely_counts: frozenset = frozenset()
    maybe_counts: frozenset = frozenset()
    cause: str | None = None
    rejected_in: Span | None = None
    rejected_line: int | None = None


class Model:
    """Give `read` every line of the journal, then call `finish`. `reached` counts the situations that it has judged."""

    def __init__(self, controls, indirect_ispb, partitions):
        self.problems = []
        self.reached = Counter()
        self._indirect_ispb = indirect_ispb
        self._partitions = partitions
        # No history changes these, so a customer's choice has one default.
        self._regulatory = controls["regulatory"]
        self._span = Span(0, (controls,), (False,), (Participant(),), ({},))
        self._line = 0
        self._orders = {}
        self._by_operation = {}
        self._commands = {}
        self._proposed_line = {}
        self._changed_line = defaultdict(int)
        # The participant's funding; that and its credits together; and its balance as `positions` last gave it.
        self._funded_cents = 0
        self._funds_cents = 0
        self._published_balance_cents = 0
        self._alerts = set()
        self._alerts_owed = set()
        # By kind: how many subjects the alerts of a flood have counted, beside those that they name.
        self._counted_unnamed = Counter()

    def read(self, kind, record):
        self._line += 1
        getattr(self, f"_on_{kind}")(record)

    def finish(self, ledger_cents):
        """`ledger_cents` is what the SPI has settled to the indirect participant, less what it has settled from it."""
        self._check_batches()
        expected_cents = self._funded_cents + ledger_cents
        if self._published_balance_cents != expected_cents:
            self._fault(f"the position ends at {self._published_balance_cents}, and not at {expected_cents}")
        for kind, subject in sorted(self._alerts_owed - self._alerts):
            self._counted_unnamed[kind] -= 1
            if self._counted_unnamed[kind] < 0:
                self._fault(f"{subject} waited with no `{kind}` alert")
        return self.problems

    def _fault(self, text):
        self.problems.append(text)

    def _now_also(self, **states):
        self._span = replace(self._span, **{name: (*getattr(self._span, name), new) for name, new in states.items()})

    # The journal's lines.

    def _on_transaction(self, at):
        if at not in self._span.times[-1:]:
            self._now_also(times=at)

    def _on_caught_up(self, _):
        span = self._span
        self._span = Span(self._line, span.controls[-1:], span.stopped[-1:], span.participant[-1:], span.choices[-1:])

    def _on_order(self, fields):
        self._orders[fields["id"]] = Order(**fields)

    def _on_command(self, command):
        self._commands[command["id"]] = command

    def _on_parked(self, parked):
        self._alerts_owed.add(("parked", parked["id"]))
        self._span = replace(self._span, has_parked=True)
        self.reached[f"parked as {parked['cause']}"] += 1

    def _on_alerts(self, alert):
        self._alerts.add((alert["kind"], alert["subject"]))
        self._counted_unnamed[alert["kind"]] += alert["count"] - 1
        if alert["kind"] == "lane_stopped":
            if "passed the cap" in alert["text"]:
                self._check_cap_was_reached()
            self._now_also(stopped=True)
            self._changed_line["brake"] = self._line

    def _on_positions(self, line):
        self._published_balance_cents += line["amount_cents"]
        if not 0 <= line["balance_cents"] == self._published_balance_cents:
            self._fault(f"the position is overspent, or does not add up, at {line['reference']}")
        self.reached[f"a position's {line['kind']}"] += 1

    def _on_settled(self, outcome):
        if outcome["direction"] == "incoming" and outcome["receiver_ispb"] == self._indirect_ispb:
            self._add_funds(outcome["amount_cents"])

    def _on_rejected(self, outcome):
        if order := self._orders.get(outcome["order_id"]):
            order.cause = outcome["cause"]
            order.rejected_in = self._span
            order.rejected_line = self._line
            self.reached[f"{'a waiting' if order.waited_as else 'an'} order rejected as {order.cause}"] += 1
            if order.cause == "position":
                self._check_position_was_short(order)

    def _on_events(self, event):
        order = self._orders.get(event["order_id"])
        if order is None:
            return
        self._by_operation[event["operation_id"]] = order
        order.is_indirect = event["payer_ispb"] == self._indirect_ispb
        status = event["status"]
        if status == "held" and (event["detail"] or "").endswith("approvals"):
            self._alerts_owed.add(("approval_needed", event["operation_id"]))
        if status == event["previous_status"]:
            return
        if status in ("held", "scheduled"):
            order.waited_as = status
        if status == "scheduled":
            order.scheduled_in = self._span
        if status == "queued":
            self._leave(order)

    def _on_audit(self, entry):
        detail = json.loads(entry["detail"])
        action, result = entry["action"], entry["result"]
        self.reached[f"{action} {result}"] += 1
        if result == "proposed":
            self._proposed_line[detail["command_id"]] = self._line
            self._alerts_owed.add(("approval_needed", detail["command_id"]))
        elif result == "refused" and detail["proposer"] and self._is_stale(action, detail):
            self.reached[f"a stale {action} refused"] += 1
        elif result == "refused" and action == "approve" and "stopped" in detail["reason"]:
            self.reached["an approval refused while stopped"] += 1
        elif result == "done":
            if detail["proposer"]:
                self._check_confirmation(action, entry["actor"], detail)
            if action in SUBJECTS:
                self._changed_line[SUBJECTS[action]] = self._line
            self._obey(action, entry["actor"], detail)

    def _obey(self, action, actor, detail):
        arguments, span = detail["arguments"], self._span
        match action:
            case "stop":
                if not span.stopped[-1]:
                    self._fault("the lane was stopped with no `lane_stopped` alert")
                self._now_also(stopped=True)
            case "resume":
                self._now_also(stopped=False)
            case "set-controls":
                self._now_also(controls=arguments["controls"])
            case "suspend-participant":
                self._now_also(participant=span.participant[-1]._replace(suspended=True))
            case "adjust-participant":
                self._now_also(participant=Participant(arguments["suspended"], arguments["daily_cap_cents"]))
            case "fund-participant":
                cents = -arguments["amount_cents"] if arguments["withdrawal"] else arguments["amount_cents"]
                self._funded_cents += cents
                self._add_funds(cents)
            case "set-customer-limit":
                self._choose(arguments, self._commands[detail["command_id"]]["at"])
            case "remaining-limits":
                self._check_remaining(arguments["payer_account"], detail["remaining_cents"])
            case "approve":
                self._approve(self._by_operation[arguments["operation_id"]], actor, detail)

    # Proposals and approvals.

    def _is_stale(self, action, detail):
        proposal_id = self._commands[detail["command_id"]]["arguments"]["proposal_id"]
        return action in SUBJECTS and self._changed_line[SUBJECTS[action]] > self._proposed_line[proposal_id]

    def _check_confirmation(self, action, actor, detail):
        if self._is_stale(action, detail):
            self._fault(f"a stale {action} was confirmed, over a change made after it was proposed")
        if actor == detail["proposer"]:
            self._fault(f"one operator proposed and confirmed {action}")

    def _approve(self, order, approver, detail):
        if approver != order.user:
            order.approvers.add(approver)
        if detail["approvals"] >= detail["needed"] and all(self._span.stopped):
            self._fault(f"{order.id} had its last approval while the lane was stopped")

    # An account's limits, and its rule.

    def _chosen(self, choices, account, limit, at):
        if choice := choices.get((account, limit)):
            return choice.after if at >= choice.effective_at else choice.before
        return 0 if limit == "late_night" else self._regulatory.get(f"{limit}_cents")

    def _choose(self, arguments, asked_at):
        account, limit, value = arguments["payer_account"], arguments["limit"], arguments["value"]
        choices = self._span.choices[-1]
        current = self._chosen(choices, account, limit, asked_at)
        is_raise = current is not None and value > current
        effective_at = asked_at + self._regulatory["raise_after_hours"] * HOUR_MS if is_raise else asked_at
        self._now_also(choices=choices | {(account, limit): Choice(current, value, effective_at)})
        if any(order.waited_as and not order.left_in and not order.cause for order in self._of(account)):
            self.reached[f"a limit {'raised' if is_raise else 'lowered'} while an order waits"] += 1

    def _of(self, account):
        return [order for order in self._orders.values() if order.account == account]

    def _limits(self, order, span):
        """For each moment of the span, the limits that the order would count against: by name, a period and a size."""
        # Only an order that leaves at its date, without waiting again, counts as asked for when it was scheduled.
        scheduled_times = order.scheduled_in.times if order.waited_as == "scheduled" else (None,)
        if order.send_at and span.has_parked:
            # The word that it was scheduled may be among what is parked.
            scheduled_times += span.times
        for at, controls, choices, asked_at in product(span.times, span.controls, span.choices, scheduled_times):
            periods = {}
            if self._regulatory["enabled"]:
                start_hour = 22 if self._chosen(choices, order.account, "late_night", at) else 20
                night = night_of(at, start_hour)
                periods["daily"] = day_of(at)
                if not order.to_person:
                    periods["company_daily"] = day_of(at)
                elif night and night_of(asked_at or at, start_hour) == night:
                    periods["night"] = night
            limits = {name: (day, self._chosen(choices, order.account, name, at)) for name, day in periods.items()}
            for rule in controls.get("rules", []):
                limits["rule"] = day_of(at), rule
            yield limits

    def _check_account(self, order, paid):
        moments = list(self._limits(order, self._span))
        counters = [frozenset((name, period) for name, (period, _) in limits.items()) for limits in moments]
        order.surely_counts = frozenset.intersection(*counters)
        order.maybe_counts = frozenset.union(*counters)
        others = [each for each in paid if each.account == order.account]

        def fits(name, period, size):
            counted = [each for each in others if (name, period) in each.surely_counts]
            if name != "rule":
                return size is None or order.cents + sum(each.cents for each in counted) <= size
            # One that was approved in this very span may have been judged after this one, and may pass the limit.
            counted = [each for each in counted if not each.approvers or each.left_line < self._span.first_line]
            is_within = order.cents + sum(each.cents for each in counted) <= size["daily_cents"]
            is_within &= order.cents <= size.get("maximum_cents", order.cents)
            return is_within or 0 < size.get("approvals", 0) <= len(order.approvers)

        for name in ("daily", "company_daily", "night", "rule"):
            if not any(name not in limits or fits(name, *limits[name]) for limits in moments):
                how = " without approval" if name == "rule" else ""
                after = f", after it was {order.waited_as}" if order.waited_as else ""
                self._fault(f"the {name} limit is overspent{how} by {order.id}{after}")
        if order.to_person and self._regulatory["enabled"] and night_of(self._span.times[-1], 22):
            counts = "counted" if any(name == "night" for name, _ in order.surely_counts) else "exempt"
            self.reached[f"left at night, {counts}, after being {order.waited_as or 'ordered'}"] += 1

    def _check_remaining(self, account, remaining_cents):
        """Holds the lane's own figures between what has surely been spent and what may have been."""
        span, orders = self._span, self._of(account)
        moments = [limits for person in (True, False) for limits in self._limits(Order("", 0, account, person), span)]
        for shown_as, left_cents in remaining_cents.items():
            name = shown_as.split()[0]
            bounds = []
            for period, size in (limits[name] for limits in moments if name in limits):
                size = size["daily_cents"] if name == "rule" else size
                surely = [
                    each
                    for each in orders
                    if (name, period) in each.surely_counts and not each.cause and each.left_line < span.first_line
                ]
                # An order that has not left may be keeping its share.
                maybe = [
                    each
                    for each in filter(self._may_be_charged, orders)
                    if each.left_in is None or (name, period) in each.maybe_counts
                ]
                if size is not None:
                    bounds.append([max(0, size - sum(each.cents for each in spent)) for spent in (maybe, surely)])
                if any((name, period) in each.surely_counts and not self._may_be_charged(each) for each in orders):
                    self.reached[f"the {name} limit read after a payment failed"] += 1
            if bounds and left_cents < min(least for least, _ in bounds):
                self._fault(f"centavos stay charged: the {name} limit of {account} leaves only {left_cents}")
            if bounds and left_cents > max(most for _, most in bounds):
                self._fault(f"the {name} limit of {account} forgets what was spent: it leaves {left_cents}")

    def _may_be_charged(self, order):
        """What a rejected order was charged is back by the time that the lane has caught up."""
        return order.cause is None or order.rejected_line > self._span.first_line

    # An order leaves.

    def _leave(self, order):
        span = self._span
        paid = [each for each in self._orders.values() if each.left_in and not each.cause]
        order.left_in = span
        order.left_line = self._line
        if all(span.stopped):
            self._fault(f"{order.id} left while the lane was stopped")
        if span.times[-1] < (order.send_at or 0):
            self._fault(f"{order.id} left before its date")
        if not any(is_open(brake, at) for brake in span.brakes for at in span.times):
            self._fault(f"{order.id} left outside the lane's hours")
        if all(order.cents > brake.get("largest_cents", order.cents) for brake in span.brakes):
            self._fault(f"{order.id} is larger than the lane's largest payment")
        if order.account:
            self._check_account(order, paid)
        if order.is_indirect:
            self._check_position(order, [each for each in paid if each.is_indirect])
        self._check_caps(order, paid)
        if order.approvers:
            self.reached["left with approval"] += 1
        if order.scheduled_in and span.times[-1] - order.scheduled_in.times[0] > 24 * HOUR_MS:
            self.reached["left days after it was scheduled"] += 1

    # The caps.

    def _check_caps(self, order, paid):
        # What left while the lane had no cap at all is not counted.
        counted = [each for each in paid if all(brake.get("caps") for brake in each.left_in.brakes)]

        def fits(cap):
            since = self._span.times[-1] - cap["window_seconds"] * 1000
            earlier = [each for each in counted if each.left_in.times[0] > since]
            if any(cap not in each.left_in.brakes[-1]["caps"] for each in earlier):
                self.reached["left under a cap that had changed within its window"] += 1
            return not _passes(cap, [*earlier, order])

        if not any(all(map(fits, brake.get("caps", []))) for brake in self._span.brakes):
            self._fault(f"more than the cap has left, with {order.id}")

    def _check_cap_was_reached(self):
        span = self._span
        orders = [each for each in self._due() if self._may_be_charged(each)]
        self.reached["a cap stopped the lane"] += 1
        for cap in (cap for brake in span.brakes for cap in brake.get("caps", [])):
            seconds = cap["window_seconds"]
            sixtieth = next(each for each in STAND_IN_SECONDS if each >= seconds) / 60
            since = span.times[0] - (seconds + sixtieth) * 1000
            if _passes(cap, [each for each in orders if not each.left_in or each.left_in.times[-1] >= since]):
                return
        self._fault("the lane stopped for a cap that was not reached")

    def _due(self):
        return [order for order in self._orders.values() if (order.send_at or 0) <= self._span.times[-1]]

    # The indirect participant's position.

    def _add_funds(self, cents):
        self._funds_cents += cents
        self._changed_line["funds"] = self._line

    def _check_position(self, order, paid):
        span = self._span
        if order.cents + sum(each.cents for each in paid) > self._funds_cents:
            self._fault(f"the position is overspent by {order.id}")
        if all(participant.suspended for participant in span.participant):
            self._fault(f"{order.id} left while its participant was suspended")

        def fits(cap_cents, day):
            that_day = [each for each in paid if set(map(day_of, each.left_in.times)) == {day}]
            return cap_cents is None or order.cents + sum(each.cents for each in that_day) <= cap_cents

        if not any(fits(each.daily_cap_cents, day_of(at)) for each in span.participant for at in span.times):
            self._fault(f"the participant's daily cap is overspent by {order.id}")
        if span.participant[-1].daily_cap_cents is not None:
            self.reached["left under a participant's daily cap"] += 1

    def _check_position_was_short(self, order):
        span = self._span
        orders = [each for each in self._due() if each.is_indirect and self._may_be_charged(each)]
        # Within a span the position may have been lower than it is now, by anything that has been added to it since.
        is_short = span.first_line < self._changed_line["funds"] or sum(e.cents for e in orders) > self._funds_cents
        first_day = day_of(span.times[0])
        today = [each for each in orders if not each.left_in or day_of(each.left_in.times[-1]) >= first_day]
        caps = [each.daily_cap_cents for each in span.participant if each.daily_cap_cents is not None]
        if not is_short and not any(sum(each.cents for each in today) > cap_cents for cap_cents in caps):
            self._fault(f"{order.id} was refused for a position and a daily cap that both covered it")

    # Batches.

    def _check_batches(self):
        batches = defaultdict(list)
        for order in self._orders.values():
            if order.batch_id:
                batches[order.batch_id].append(order)
        for batch_id, members in batches.items():
            left = [each for each in members if each.left_in]
            is_mixed = len({each.account for each in members}) > 1
            is_incomplete = len(members) < members[0].batch_size
            if left and (is_mixed or is_incomplete):
                self._fault(f"{batch_id} was paid though it was mixed or incomplete")
            elif left and not all(each.left_in or self._may_end_alone(each, left) for each in members):
                causes = [each.cause for each in members if not each.left_in]
                self._fault(f"half a batch was paid: the rest of {batch_id} ended as {causes}")
            sorts = {
                "left": left,
                "left after approval": any(each.approvers for each in left),
                "left on its date": any(each.scheduled_in for each in left),
                "was mixed": is_mixed,
                "was incomplete": is_incomplete,
                **{f"failed as {each.cause}": True for each in members if not left},
            }
            self.reached.update(f"a batch {sort}" for sort, found in sorts.items() if found)

    def _may_end_alone(self, order, left):
        if order.cause == "cancelled":
            return any(each.scheduled_in for each in (order, *left))
        # After the gates each member is a payment of its own, on its own partition, and a stop can come between two.
        span = order.rejected_in
        is_same_span = span is not None and any(each.left_in.first_line == span.first_line for each in left)
        return order.cause in AFTER_THE_GATES and is_same_span and (self._partitions > 1 or span.has_parked)


def _passes(cap, orders):
    cents = sum(order.cents for order in orders)
    return len(orders) > cap.get("count", len(orders)) or cents > cap.get("amount_cents", cents)
