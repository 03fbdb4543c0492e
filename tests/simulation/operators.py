"""Three operators, who change the controls, decide what waits for them, and work the parked records until none is left.

They act on what they last saw, and do not talk to each other, so their commands race and go stale.
"""

from msgspec import convert, to_builtins

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.records import AuthenticOrder, BatchMember, BatchScreening
from cabine.pix.controls import Controls
from cabine.pix.facts import Ordered, Screened, Screening
from cabine.pix.time import HOUR, MINUTE, SECOND
from tests.harness import INDIRECT
from tests.simulation.core import PAYERS
from tests.simulation.world import SECOND_KEY

NAMES = ["first", "second", "third"]
# What a faulty world may rightly park: word of a payment, or of a message id, that never reached us.
UNKNOWN = {"unknown_operation", "unknown_message"}
# The records that carry an order on its way out. Operators may give up on these, and redrive all others.
ORDERS = AuthenticOrder | Ordered | Screening | Screened | BatchMember | BatchScreening


class Operators:
    def __init__(self, world, core):
        self.world = world
        self.lane = world.lane
        self.random = random = world.random
        self.core = core
        # The list of parked records, by id.
        self.parked = {}
        self._is_round_planned = False

        if "participant" in world.features:
            self.give(actions.FundParticipant(INDIRECT, random.choice([1500, 2500, 6000])))
        for feature, action in (
            ("caps", self.set_controls),
            ("customer limits", self.set_customer_limit),
            ("participant", self.change_participant),
            ("stops", self.stop),
        ):
            for _ in range(random.randint(1, 3) if feature in world.features else 0):
                world.sometime(action)
        if random.random() < 0.2:
            world.sometime(self.set_controls)
        for delay_ms in (4 * MINUTE, 3 * HOUR, random.choice([8, 14, 49]) * HOUR):
            world.later(delay_ms, self.read_limits)

    def give(self, action, actor=None, **attached):
        command_id = self.lane.give(action, actor or self.random.choice(NAMES), **attached)
        self.world.journal.append(
            ("command", {"id": command_id, "at": self.lane.now, "arguments": to_builtins(action)})
        )

    # What they do unasked.

    def set_controls(self):
        self.give(actions.SetControls(convert(self.world.random_controls(), Controls)))

    def set_customer_limit(self):
        limit = self.random.choice(["daily", "daily", "night", "company_daily", "late_night"])
        value = self.random.choice([0, 1] if limit == "late_night" else [0, 1000, 2000, 5000])
        self.give(actions.SetCustomerLimit(**PAYERS[self.core.account], limit=limit, value=value))

    def read_limits(self):
        self.give(actions.RemainingLimits(**PAYERS[self.core.account]))

    def change_participant(self):
        random = self.random
        choices = [
            actions.FundParticipant(INDIRECT, 1000, withdrawal=random.random() < 0.5),
            actions.AdjustParticipant(INDIRECT, suspended=False, daily_cap_cents=random.choice([None, 1000, 2000])),
            actions.AdjustParticipant(INDIRECT, suspended=False, daily_cap_cents=1500),
            actions.SuspendParticipant(INDIRECT),
        ]
        self.give(random.choice(choices))

    def stop(self):
        self.give(actions.Stop("a suspicion"))

    # What they do about what they see.

    def see_stop(self):
        for _ in range(self.random.choice([1, 1, 2])):
            self.world.later(self.random.choice([SECOND, MINUTE, 10 * MINUTE]), self.give, actions.Resume("all clear"))

    def see_proposal(self, proposal_id, view):
        """Most are confirmed, soon or late. Some are withdrawn, tried by their own proposer, or left to lapse."""
        random = self.random
        other = random.choice([name for name in NAMES if name != view["by"]])
        delays = [0] if view["action"] == "fund-participant" else [0, 0, SECOND, 5 * MINUTE, 40 * MINUTE]
        confirm = actions.Confirm(proposal_id)
        choices = [(confirm, other)] * 12 + [(confirm, view["by"]), (actions.Withdraw(proposal_id), other)]
        for _ in range(random.choice([1, 1, 1, 2])):
            self.world.later(random.choice(delays), self.give, *random.choice(choices))

    def see_hold(self, operation_id, view):
        random = self.random
        if view["state"] == "held":
            choices = [actions.Approve(operation_id)] * 10
            choices += [actions.Refuse(operation_id, "no"), actions.Cancel(operation_id)]
            decisions = random.choices(choices, k=random.randint(0, 3))
        else:
            decisions = [actions.Cancel(operation_id)] if random.random() < 0.1 else []
        for action in decisions:
            delay_ms = random.choice([0, MINUTE, 15 * MINUTE, 30 * MINUTE, 90 * MINUTE])
            self.world.later(delay_ms, self.decide, action, view["key"])

    def decide(self, action, key):
        self.give(action, operation_key=key)

    def see_parked(self, parked_id, parked):
        if parked is None:
            self.parked.pop(parked_id, None)
        else:
            self.parked[parked_id] = parked
            self._plan_round(self.random.choice([SECOND, MINUTE, 20 * MINUTE]))

    def _plan_round(self, delay_ms):
        if not self._is_round_planned:
            self._is_round_planned = True
            self.world.later(delay_ms, self.work_parked)

    def work_parked(self):
        self._is_round_planned = False
        for parked in self.parked.values():
            self.give(self._remedy(parked), parked=parked)
        if self.parked:
            self._plan_round(10 * MINUTE)

    def _remedy(self, parked):
        dismiss = actions.Dismiss(parked_id=parked.id, reason="given up")
        if parked.cause == "matches_orphan":
            return self.random.choice([actions.AttachOrder(parked.id, "the statement has it")] * 3 + [dismiss])
        if parked.cause in UNKNOWN:
            return self.random.choice([dismiss, dismiss, actions.Redrive(parked_id=parked.id)])
        return (
            dismiss
            if self._may_give_up(parked) and self.random.random() < 0.3
            else actions.Redrive(parked_id=parked.id)
        )

    def _may_give_up(self, parked):
        if any(name.encode() in parked.record.value for name in self.core.paid_elsewhere):
            return False
        topic = topics.BY_NAME[parked.topic]
        if topic is topics.orders:
            # Until its key is there the order is not authentic, and dismissing it would give it no outcome.
            return SECOND_KEY in self.lane.setup.client_keys
        return isinstance(self.lane.lane.open(topic, parked.record), ORDERS)
