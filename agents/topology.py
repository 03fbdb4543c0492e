"""A lane's whole graph. Each stage is one Faust agent, on one topic. (Edges) call the network, in another process.

    core ──> orders ──> intake ──> operations ──> outboxes ──> (link) ──> SPI
                                    │   ↕   ↑                              │
    core <── settled, rejected <────┘   │   └───── inbox <──── (link) <────┘
                              limits, treasury, (antifraud), (credit check)

To follow a payment, read stages/intake.py, stages/operations/agent.py, pix/funnel.py and stages/inbox/agent.py.
What a stage takes is declared beside its code in stages/, as in `@topology.intake.on(AuthenticOrder)`.
Any stage may also emit to itself, raise alerts, show views and obey commands.
"""

from cabine.agents.base.stage import Stage
from cabine.agents.contracts import topics as t
from cabine.tables import Tables as T

# An order passes these in order: the antifraud if it is set up, the limits and the treasury if a control applies.
GATES = (t.fraud_checks, t.limits, t.treasury)

# What others write. Each of these authenticates a record, and passes it on under its key.
orders = Stage(t.orders, emits=[t.intake, t.bulk])
commands = Stage(t.commands, emits=[t.operations, t.intake])
instructions = Stage(t.instructions, emits=[t.general], share=0.1)
str_replies = Stage(t.str_replies, emits=[t.general], share=0.1)

intake = Stage(
    t.intake, keyed_by="client and order id", tables=[T.orders, T.restored], emits=[t.operations, t.order_answers]
)
operations = Stage(
    t.operations,
    keyed_by="the payment's EndToEndId",
    tables=[
        *(T.operations, T.early_evidence, T.turns, T.scheduled_turns, T.query_queue),
        *(T.breaks, T.commands, T.lane_state, T.floods),
    ],
    emits=[t.settled, t.rejected, t.events, *t.ALL_OUTBOXES, *GATES, t.credit_checks, t.inbox, t.intake, t.general],
)
limits = Stage(
    t.limits,
    keyed_by="the payer's account",
    tables=[T.accounts, T.holds, T.batches, T.batch_pages, T.rolls, T.roll_members],
    emits=[t.operations, t.treasury],
)
treasury = Stage(
    t.treasury,
    keyed_by="one key for the whole lane",
    tables=[T.lane_state, T.outflow, T.drawn, T.participants, T.positions, T.party_requests],
    emits=[t.operations, t.positions, t.lane_state, t.general_outbox, t.inbox],
)
inbox = Stage(
    t.inbox,
    keyed_by="MsgId or PI-ResourceId",
    tables=[T.seen_messages, T.references],
    emits=[t.operations, t.treasury, t.general, t.archive, t.bulk],
)
# The inbox of ICOM's secondary channel, and where work that can wait does so: see stages/deferral.py.
bulk = Stage(
    t.bulk,
    keyed_by=inbox.keyed_by,
    tables=[T.seen_messages],
    emits=[*inbox.emits, t.inbox, t.intake],
    share=0.3,
)
general = Stage(
    t.general,
    keyed_by="the subject: a request, an instruction, a participant",
    tables=[
        *(T.instructions, T.exchanges, T.requests, T.schedules, T.downloads),
        *(T.liquidity, T.members, T.ages, T.age_count, T.commands, T.missing_certificates, T.untrusted),
    ],
    emits=[
        *(t.notices, t.positions, t.str_requests, t.downloads),
        *t.ALL_OUTBOXES,
        *(t.inbox, t.operations, t.treasury, t.limits, t.intake),
    ],
    share=0.1,
)

# A worker serves them in this order, so that a burst of orders never delays the Pix coming in, nor a `stop`.
STAGES = (operations, inbox, commands, treasury, limits, intake, orders, bulk, general, str_replies, instructions)
