"""A lane's stages, top to bottom.

     core                                              ICOM
      |                                               ^    |
    orders                                     (sender)    (reader)
      v                                               |    v
   [intake] --------> [operations] -------------> outboxes [inbox] --> [general]
                       |   ^    ^                            |
    settled, rejected, |   |    +----------------------------+
    events, alerts  <--+   +--> (credit check)

[Stages] are Faust agents in a worker, and touch no network. (Edges) run in the link: see link.py.
"""

from agents import alerts, topics
from agents.general import General
from agents.inbox import Inbox
from agents.intake import Intake
from agents.operations import Operations
from agents.stage import Setup
from streams.app import App
from tables import Tables


def build(app: App, setup: Setup) -> Tables:
    processor, tables = app.processor, Tables(app, setup.policy.timing)
    intake = Intake(processor, tables, setup)
    operations = Operations(processor, tables, setup)
    inbox = Inbox(processor, tables, setup)
    general = General(processor, tables, setup)

    # Served in this order, so that a burst going out never times out the Pix coming in.
    app.stage(topics.operations, operations.handle)
    app.stage(topics.inbox, inbox.handle)
    app.stage(topics.intake, intake.handle)
    app.stage(topics.orders, intake.authenticate)
    app.stage(topics.general, general.handle)

    tables.orders.expire(topics.intake)
    tables.operations.on_due(topics.operations, operations.on_time)
    tables.query_queue.on_due(topics.operations, operations.ask, per_second=setup.queries_per_second)
    tables.early_evidence.on_due(topics.operations, operations.give_up_waiting)
    tables.seen_messages.expire(topics.inbox)
    tables.references.on_due(topics.inbox, inbox.expire_reference)
    tables.ages.expire(topics.general)
    tables.age_count.on_due(topics.general, general.report_ages)

    processor.on_parked = lambda parked: processor.emit(*alerts.about_parked(setup.policy.ispb, parked))
    processor.on_tampering = lambda text: general.alert("changelog_tampered", f"In the changelog, {text}.")
    return tables
