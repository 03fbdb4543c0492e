"""What each role may do in a lane's Kafka. docs/production.md has the same table, generated from this one."""

from cabine.agents.contracts import topics as t
from cabine.streams.acls import Rights
from cabine.streams.layout import LAYOUT, STANDBY_REPORTS
from cabine.streams.parking import PARKED
from cabine.streams.processor import AnyTopic
from cabine.streams.topic import CHANGELOG, Kind

_OUTSIDE = [topic for topic in t.ALL if topic.kind is Kind.OUTSIDE]
_STAGES = [topic for topic in t.ALL if topic.kind is Kind.STAGE]
_OUTCOMES = [t.settled, t.rejected]
_BY_WORKERS = [topic for topic in t.ALL if topic not in (*_OUTSIDE, LAYOUT, t.statements)]
# Every long-running process checks its clock on `warmth`, and an edge parks and alerts as a stage does.
_BY_EVERY_EDGE: list[AnyTopic] = [STANDBY_REPORTS, PARKED, t.alerts]

ROLES = {
    "worker": Rights(
        reads=[*_OUTSIDE, *_STAGES, CHANGELOG, LAYOUT],
        writes=_BY_WORKERS,
        groups=["g{generation}.workers"],
        transactions=["worker.*"],
        inspects=True,
    ),
    "link": Rights(
        reads=[*t.ALL_OUTBOXES, t.lane_state, t.downloads, LAYOUT],
        writes=[t.inbox, t.bulk, t.operations, t.archive, t.statements, t.views, *_BY_EVERY_EDGE],
        groups=["link", "downloader"],
        inspects=True,
    ),
    "edges": Rights(
        reads=[t.credit_checks, t.fraud_checks, t.alerts, LAYOUT],
        writes=[t.operations, t.audit, *_BY_EVERY_EDGE],
        groups=["credit-check", "antifraud", "notifier"],
        inspects=True,
    ),
    "api": Rights(
        reads=[
            *_OUTCOMES,
            t.events,
            t.archive,
            t.alerts,
            t.positions,
            t.views,
            t.statements,
            t.order_answers,
            PARKED,
            LAYOUT,
        ],
        writes=[t.orders, t.commands, t.audit, t.alerts, STANDBY_REPORTS],
        inspects=True,
    ),
    "operator": Rights(
        reads=[*t.PUBLIC, t.statements, t.views, PARKED, LAYOUT],
        writes=[t.general, t.commands, LAYOUT],
        transactions=["scaler"],
        inspects=True,
    ),
    "core": Rights(reads=[*_OUTCOMES, t.notices, t.positions], writes=[t.orders, t.instructions], groups=["core*"]),
    "gateway": Rights(reads=[t.str_requests], writes=[t.str_replies], groups=["gateway*"]),
    "data": Rights(reads=[t.events, t.alerts], groups=["data*"]),
}
