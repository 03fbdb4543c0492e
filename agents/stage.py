"""What every stage is given."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct

from agents import alerts, topics
from agents.records import Outgoing
from pix import ids
from pix.facts import Role
from pix.policy import Policy
from pix.time import Instant
from spi import bucket, envelope
from spi.catalog import Catalog
from spi.messages.common import AnyType
from spi.signature import Trust
from streams.processor import Processor
from tables import Tables
from tables.rows import SentMessage

_OUTBOXES = {"answer": topics.answers_outbox, "transfer": topics.payments_outbox}


@dataclass(frozen=True)
class Setup:
    """A lane's settings, as its stages need them. It holds no private key."""

    policy: Policy
    client_keys: Mapping[tuple[str, str], bytes]
    trust: Trust
    catalog: Catalog | None
    certificate_id: str
    # By message name. A message that is not here goes in its newest version.
    versions: Mapping[str, str]
    no_such_entry: tuple[str, ...]
    queries_per_second: float

    def version(self, kind: AnyType) -> str:
        return self.versions.get(kind.name, kind.versions[-1])


class Stage:
    def __init__(self, processor: Processor, tables: Tables, setup: Setup) -> None:
        self.processor, self.tables, self.setup = processor, tables, setup
        self.policy, self.timing, self.emit = setup.policy, setup.policy.timing, processor.emit

    @property
    def now(self) -> Instant:
        return self.processor.now

    def alert(self, kind: str, text: str, subject: str | None = None) -> None:
        self.emit(*alerts.alert(self.policy.ispb, self.now, kind, text, subject))

    def mint_message_id(self) -> str:
        return ids.mint_message_id(self.policy.ispb, self.now, self.processor.entropy(11))

    def post(
        self,
        kind: AnyType,
        body: Struct,
        message_id: str,
        role: Role,
        send_by: Instant,
        operation_keys: list[str],
        needs_taking: bool = False,
    ) -> None:
        """Commits a message to its outbox: the point of no return."""
        version, tokens = self.setup.version(kind), bucket.cost(kind.name, len(operation_keys))
        unsigned = envelope.write(kind, version, body, self.policy.ispb, ids.SPI_ISPB, message_id, self.now)
        certificate_id = self.setup.certificate_id
        message = Outgoing(message_id, role, unsigned, certificate_id, send_by, tokens, operation_keys, needs_taking)
        self.emit(_OUTBOXES.get(role, topics.general_outbox), message_id, message)
        self.emit(topics.inbox, message_id, SentMessage(message_id, role, operation_keys))
