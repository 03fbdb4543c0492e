"""The roles that run without the lane's root keys: which keys each is given, and which records it may write."""

from cabine.agents.contracts import acls, topics
from cabine.agents.contracts.records import Arrived, DownloadEnded, LinkReport, Raised
from cabine.pix.facts import CreditChecked, Screened, Taken
from cabine.streams.lane import Lane
from cabine.streams.layout import STANDBY_REPORTS
from cabine.streams.processor import AnyTopic
from cabine.streams.seal import LANE, derived_name
from cabine.streams.topic import Kind
from cabine.tables.inbound_dedup import SentMessage

# What each may put on a stage's topic. None of these starts a payment, approves one, or vouches for the SPI.
_STAGE_RECORDS: dict[str, dict[AnyTopic, tuple[type, ...]]] = {
    "link": {
        topics.inbox: (Arrived, LinkReport, SentMessage, DownloadEnded),
        topics.bulk: (Arrived,),
        topics.operations: (Taken, Raised),
    },
    "edges": {topics.operations: (CreditChecked, Screened, Raised)},
}
ROLES = tuple(_STAGE_RECORDS)
# The only topics, other than the stages' and their inputs, from which a record can be parked.
EDGE_INPUTS = (*topics.ALL_OUTBOXES, topics.downloads, topics.credit_checks, topics.fraud_checks, topics.alerts)


def may_write(writer: str, topic: AnyTopic, value: object) -> bool:
    if writer not in ROLES or topic not in acls.ROLES[writer].writes:
        return False
    if topic.kind is not Kind.STAGE:
        return True
    # Only the antifraud's verdict, and with nothing that the lane's own gates add to theirs.
    if isinstance(value, Screened) and value != Screened("antifraud", value.rejection):
        return False
    return isinstance(value, _STAGE_RECORDS[writer].get(topic, ()))


def keys_of(role: str, lane: Lane) -> dict[str, bytes]:
    """The role's keys under each root that is not retired: its own where it writes, and the writers' where it reads."""
    rights = acls.ROLES[role]
    wanted = [(role, topic) for topic in rights.writes if topic is not STANDBY_REPORTS]
    for topic in rights.reads:
        wanted += [(writer, topic) for writer in (LANE, *ROLES) if writer == LANE or topic in acls.ROLES[writer].writes]
    return {
        derived_name(key_id, writer, lane.name(topic)): lane.seals.key_for(key_id, writer, lane.name(topic))
        for key_id in lane.seals.keys
        for writer, topic in wanted
    }
