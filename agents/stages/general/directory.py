"""What the SPI announces to everyone: its participants, and its notices."""

from msgspec.structs import asdict

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts.audit import audited
from cabine.agents.contracts.records import Announced
from cabine.spi import envelope
from cabine.spi.messages import admi004, camt014
from cabine.tables.general import Member

# Our names for the fields that a reda.041 can change.
_FIELD_NAMES = {"MODP": "role", "NOME": "legal_name", "NOMR": "name"}


@topology.general.on(Announced)
def read_announcement(task: Task, key: str, record: Announced) -> None:
    message = envelope.read(record.data)
    header = message.header()
    body = message.body()
    if isinstance(body, admi004.Notice):
        task.alert("spi_notice", body.text, header.message_id)
        task.emit(*audited(task.ispb, task.now, "cabine", "notice", header.message_id, "received", asdict(body)))
        return
    if isinstance(body, camt014.Member):
        news = {name: getattr(body, name) for name in ("name", "legal_name", "cnpj", "access", "standing", "role")}
    else:
        news = {_FIELD_NAMES.get(change.field, change.field): change.new for change in body.changes}
    # Each field keeps its latest news, in whatever order the messages come.
    member = task.tables.members.find(key) or Member()
    for name, value in news.items():
        member.fields[name] = max(member.fields.get(name, (0, "")), (header.created_at, value))
    task.tables.members[key] = member
    task.show("member", key, {name: value for name, (_, value) in member.fields.items()})
