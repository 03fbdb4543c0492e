"""What the SPI announces to everyone: its participants, and its notices."""

from msgspec.structs import asdict

from cabine.agents.contracts import topics
from cabine.agents.contracts.audit import audited
from cabine.agents.contracts.records import Announced
from cabine.agents.stages.stage import Stage
from cabine.spi import envelope
from cabine.spi.messages import admi004, camt014
from cabine.tables.rows import Member

_CHANGED = {"MODP": "role", "NOME": "legal_name", "NOMR": "name"}


class Directory(Stage):
    def register(self) -> None:
        self.takes(topics.general, Announced, self._announced)

    def _announced(self, key: str, record: Announced) -> None:
        message = envelope.read(record.data)
        body, header = message.body(), message.header()
        if isinstance(body, admi004.Notice):
            self.alert("spi_notice", body.text, header.message_id)
            self.emit(*audited(self.ispb, self.now, "cabine", "notice", header.message_id, "received", asdict(body)))
            return
        if isinstance(body, camt014.Member):
            news = {name: getattr(body, name) for name in ("name", "legal_name", "cnpj", "access", "standing", "role")}
        else:
            news = {_CHANGED.get(change.field, change.field): change.new for change in body.changes}
        # Each field keeps its latest news, in whatever order the messages come.
        member = self.tables.members.find(key) or Member()
        for name, value in news.items():
            member.fields[name] = max(member.fields.get(name, (0, "")), (header.created_at, value))
        self.tables.members[key] = member
        self.show("member", key, {name: value for name, (_, value) in member.fields.items()})
