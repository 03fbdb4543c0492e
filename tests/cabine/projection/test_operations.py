"""A lane's real records, written to each database: in any order, for as long as they are kept, across releases."""

from contextlib import closing
from hashlib import sha256
from random import Random

import psycopg
import pytest
from sqlalchemy.dialects.postgresql import dialect
from sqlalchemy.schema import CreateIndex, CreateTable

from cabine.errors import UserError
from cabine.pix.time import DAY
from cabine.pix.transfers import Return
from cabine.projection import histories, messages, migrations, operations, retention, schema, shared
from cabine.projection.histories import Histories
from cabine.projection.writer import Writer
from tests.harness import START, MemoryLane


@pytest.fixture(scope="module")
def lane():
    lane = MemoryLane()
    for number in range(30):
        name = lane.order(f"order-{number}", lane.payment(payer_name="Fulana de Tal"))
        lane.report(lane.sent("pacs.008")[-1], resource_id=f"resource-{number}")
        lane.now += 700
        lane.status(name, *(["ACSC"] if number % 5 else ["RJCT", "AC03"]))
    credit = lane.credited()
    lane.status(lane.order("back", Return(1, credit)), "ACSC", payment=credit)
    lane.order("in\0valid" * 1000, lane.payment(amount_cents=-(2**63)))
    lane.order("open")
    return lane


def write(database, *batches):
    writer = Writer(database)
    for batch in batches:
        records = {topic: [record for each, record in batch if each is topic] for topic in Writer.TOPICS}
        with database.transaction():
            writer.apply(records)
    return database


def records_of(lane):
    return [(topic, record) for topic in Writer.UNORDERED for record in lane.log[topic]]


def contents(database):
    rows = database.rows("SELECT * FROM operations ORDER BY operation_id")
    read = Histories(database).read
    counted = database.rows("SELECT * FROM minutes ORDER BY minute, name")
    return [row | {"history": read(row["history"])} for row in rows], counted


def test_records_in_any_order_and_twice_give_the_same_rows_and_counts(lane, new_database, monkeypatch):
    monkeypatch.setattr(histories, "_SAMPLES", 20)
    in_order = contents(write(new_database(), records_of(lane)))
    assert {row["name"]: row["count"] for row in in_order[1] if row["minute"] == 0}["latency spi 900"] == 24
    shuffled = records_of(lane) * 2
    Random(1).shuffle(shuffled)
    database = write(new_database(), *(shuffled[start : start + 7] for start in range(0, len(shuffled), 7)))
    assert contents(database) == in_order
    [dictionary] = database.column("SELECT data FROM dictionaries")
    assert b"Fulana" not in dictionary

    [paid] = operations.by_order_id(Histories(database), ["order-7"])
    message_ids = messages.ids_for(database, "resource-7")
    assert messages.operations_in(database, message_ids) == {paid.latest()["operation_id"]}
    assert operations.by_id(Histories(database), ["no\0such"]) == {}
    assert messages.ids_for(database, "no\0such") == ["no\0such"]


def test_a_day_past_the_retention_goes_but_for_what_is_open(lane, new_database):
    database = write(new_database(), records_of(lane))
    partitions = "pg_tables WHERE schemaname = current_schema AND tablename LIKE 'operations_2%'"
    assert not database.is_shared or database.count(partitions) > 0
    everything = database.count("operations")
    retention.purge(database, before=START - DAY)
    assert database.count("operations") == everything
    retention.purge(database, before=lane.now + DAY)
    assert [each.latest()["order_id"] for each in operations.select(Histories(database), "TRUE")] == ["open"]
    assert [database.count(table.name) for table in schema.BY_DAY[1:]] == [0, 0, 0]
    assert not database.is_shared or database.count(partitions) == 0
    # As when the retention has been raised, and the day comes back.
    assert write(database, records_of(lane)).count("operations") == everything


def test_a_migration_keeps_the_rows_and_an_earlier_release_then_refuses(lane, new_database, monkeypatch):
    database = write(new_database(), records_of(lane))
    rows = database.count("operations")
    with monkeypatch.context() as later:
        later.setattr(migrations, "STEPS", [lambda database: database.execute("ALTER TABLE operations ADD note text")])
        for _ in range(2):
            migrations.migrate(database, "topics")
    assert database.count("operations WHERE note IS NULL") == rows
    with pytest.raises(UserError, match="a later release"):
        migrations.migrate(database, "topics")


def test_the_tables_do_not_change_without_a_migration():
    tables = schema.metadata.sorted_tables
    statements = [*map(CreateTable, tables), *(CreateIndex(index) for table in tables for index in table.indexes)]
    words = " ".join(sorted(str(each.compile(dialect=dialect())) for each in statements)).split()
    assert (migrations.version(), sha256(" ".join(words).encode()).hexdigest()[:12]) == (1, "ddd3f597e380")


@pytest.mark.parametrize(
    ("url", "sslmode"),
    [
        ("postgresql://a:b@127.0.0.1/c", None),
        ("postgresql://a:b@db.example/c", "verify-full"),
        ("postgresql://a:b@127.0.0.1,db.example/c", "verify-full"),
        ("postgresql://a:b@db.example/c?sslmode=verify-ca", "verify-ca"),
    ],
)
def test_a_server_past_loopback_must_show_its_certificate(url, sslmode):
    assert shared.options_of(url).get("sslmode") == sslmode


@pytest.mark.parametrize("url", ["secret-password", "postgresql://a:pass@secret@db/c", "postgresql://a:1/secret@db/c"])
def test_a_broken_url_is_not_quoted(url):
    with pytest.raises(UserError) as raised:
        shared.options_of(url)
    assert "secret" not in str(raised.value)


def test_a_backup_delays_a_days_partition_and_no_row(lane, postgresql, new_ispb):
    ispb = new_ispb()
    database = shared.SharedDatabase(shared.options_of(postgresql.url), ispb, 120 * DAY, serves_requests=False)
    with closing(database), psycopg.connect(postgresql.url) as backup:
        migrations.migrate(database, "topics")
        database.become_writer()
        backup.execute(f"SELECT * FROM lane_{ispb}.operations")
        write(database, records_of(lane))
        assert database.count("operations_rest") == database.count("operations") > 30
