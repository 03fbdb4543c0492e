"""A lane's stages, top to bottom.

     core      (antifraud) [limits] [treasury]         ICOM
      |                 ^     ^     ^                 ^    |
    orders              |     |     |          (sender)    (reader)
      v                 v     v     v                 |    v
   [intake] --------> [    operations    ] -----> outboxes [inbox] --> [general] <-- commands
                        |     ^     ^                        |
    settled, rejected,  |     v     +------------------------+
    events, alerts  <---+  (credit check)

[Stages] are Faust agents in a worker, and touch no network. (Edges) run in the link's process.
"""

from cabine.agents.contracts import alerts, topics
from cabine.agents.stages.general.ageing import Ageing
from cabine.agents.stages.general.automatic import Exchanges
from cabine.agents.stages.general.conta_pi import Requests
from cabine.agents.stages.general.directory import Directory
from cabine.agents.stages.general.liquidity import LiquidityDesk
from cabine.agents.stages.inbox.agent import Inbox
from cabine.agents.stages.intake import Intake
from cabine.agents.stages.limits.batches import RollCall
from cabine.agents.stages.limits.customer_limits import CustomerLimits
from cabine.agents.stages.limits.holds import Holds
from cabine.agents.stages.operations.agent import Operations
from cabine.agents.stages.operations.commands import Commands
from cabine.agents.stages.operations.queues import Queues
from cabine.agents.stages.setup import Setup
from cabine.agents.stages.stage import Wiring
from cabine.agents.stages.treasury.brake import Treasury
from cabine.agents.stages.treasury.participants import Participants
from cabine.streams.app import App
from cabine.tables import Tables

_SLIVER = 0.1


def build(app: App, setup: Setup) -> Tables:
    processor, tables, wiring = app.processor, Tables(app, setup.policy.timing), Wiring()
    given = processor, tables, setup, wiring
    intake, commands = Intake(*given), Commands(*given)
    exchanges, liquidity = Exchanges(*given), LiquidityDesk(*given)
    Queues(*given, Operations(*given))
    for stage in (RollCall, Holds, CustomerLimits, Treasury, Participants, Directory, Inbox, Ageing, Requests):
        stage(*given)

    # Served in this order, so that a burst going out never times out the Pix coming in.
    app.stage(topics.operations, wiring.dispatcher(topics.operations))
    app.stage(topics.inbox, wiring.dispatcher(topics.inbox))
    app.stage(topics.commands, commands.receive)
    app.stage(topics.treasury, wiring.dispatcher(topics.treasury))
    app.stage(topics.limits, wiring.dispatcher(topics.limits))
    app.stage(topics.intake, wiring.dispatcher(topics.intake))
    app.stage(topics.orders, intake.receive)
    # These fill only a sliver of each batch, so that no flood of them makes a payment's transaction slow.
    app.stage(topics.bulk, wiring.dispatcher(topics.bulk), _SLIVER)
    app.stage(topics.general, wiring.dispatcher(topics.general), _SLIVER)
    app.stage(topics.str_replies, liquidity.receive, _SLIVER)
    app.stage(topics.instructions, exchanges.receive, _SLIVER)

    processor.on_parked = lambda parked: processor.emit(*alerts.about_parked(setup.policy.ispb, parked))
    processor.on_tampering = lambda text: intake.alert("changelog_tampered", f"In the changelog, {text}.")
    return tables
