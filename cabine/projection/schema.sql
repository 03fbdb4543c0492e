-- The next offset of each partition, committed with the rows that it led to.
CREATE TABLE IF NOT EXISTS positions (topic TEXT, partition INTEGER, next INTEGER, PRIMARY KEY (topic, partition));

-- Each operation as its latest event shows it.
CREATE TABLE IF NOT EXISTS operations (
    operation_id TEXT PRIMARY KEY, end_to_end_id TEXT, client_id TEXT, order_id TEXT, order_digest TEXT,
    kind TEXT, direction TEXT, amount_cents INTEGER, payer_ispb TEXT, receiver_ispb TEXT, status TEXT,
    sequence INTEGER, created_at INTEGER, occurred_at INTEGER, settled_at INTEGER, finished_at INTEGER,
    accounting_date INTEGER -- in days since 1970
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_order ON operations (order_id, client_id) WHERE order_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS returns ON operations (end_to_end_id) WHERE kind = 'return';
CREATE INDEX IF NOT EXISTS open ON operations (created_at) WHERE finished_at IS NULL;
CREATE INDEX IF NOT EXISTS by_settlement ON operations (settled_at) WHERE status = 'settled';

-- `data` is the record in Avro, as it was on its topic. Outcomes are the only rows with personal data.
-- An operation that was final when it was imported has an outcome with no `data`.
CREATE TABLE IF NOT EXISTS events (
    operation_id TEXT, sequence INTEGER, message_id TEXT, resource_id TEXT, data BLOB
);
CREATE UNIQUE INDEX IF NOT EXISTS timeline ON events (operation_id, sequence);
CREATE INDEX IF NOT EXISTS events_by_message ON events (message_id) WHERE message_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS events_by_resource ON events (resource_id) WHERE resource_id IS NOT NULL;
CREATE TABLE IF NOT EXISTS outcomes (operation_id TEXT UNIQUE, state TEXT, finished_at INTEGER, data BLOB);
CREATE INDEX IF NOT EXISTS outcomes_by_time ON outcomes (finished_at);
CREATE INDEX IF NOT EXISTS published ON outcomes (finished_at) WHERE data NOT NULL;

-- Where each signed message is on `archive`. The XML itself is fetched from Kafka when someone asks.
CREATE TABLE IF NOT EXISTS archive (
    message_id TEXT, resource_id TEXT, definition TEXT, direction TEXT, at INTEGER, partition INTEGER, offset INTEGER
);
CREATE UNIQUE INDEX IF NOT EXISTS archive_by_message ON archive (message_id);
CREATE INDEX IF NOT EXISTS archive_by_resource ON archive (resource_id) WHERE resource_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS archive_by_time ON archive (at);

-- The `positions` topic: indirect participants' statements, and what the STR moved in the Conta PI.
CREATE TABLE IF NOT EXISTS entries (
    event_id TEXT UNIQUE, at INTEGER, participant TEXT, kind TEXT, reference TEXT, amount_cents INTEGER, balance_cents INTEGER
);
CREATE INDEX IF NOT EXISTS entries_by_participant ON entries (participant);
CREATE INDEX IF NOT EXISTS entries_by_time ON entries (at);
CREATE INDEX IF NOT EXISTS liquidity ON entries (at) WHERE kind = 'liquidity';

-- Counts by minute, under names such as `settled outgoing`. Minute 0 holds the count over all time.
-- `booked` is as `settled`, but with imported operations, and without those that have no instant of settlement.
CREATE TABLE IF NOT EXISTS minutes (
    minute INTEGER, name TEXT, count INTEGER, total INTEGER, PRIMARY KEY (minute, name)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS alerts (
    event_id TEXT UNIQUE, at INTEGER, kind TEXT, severity TEXT, text TEXT, subject TEXT, count INTEGER
);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (at);
CREATE TABLE IF NOT EXISTS parked (id TEXT UNIQUE, at INTEGER, topic TEXT, cause TEXT, text TEXT, data BLOB);
CREATE TABLE IF NOT EXISTS views (kind TEXT, name TEXT, at INTEGER, data BLOB, PRIMARY KEY (kind, name)) WITHOUT ROWID;

-- The latest whole statement of each day. `at` is when it was asked for; `differences` is NULL until it is compared.
CREATE TABLE IF NOT EXISTS statements (
    day TEXT PRIMARY KEY, request_id TEXT, at INTEGER, read_at INTEGER, entries INTEGER, differences INTEGER
);
-- Lines are kept only until they have been compared with ours. Several downloads may be under way at once.
CREATE TABLE IF NOT EXISTS statement_parts (request_id TEXT PRIMARY KEY, at INTEGER);
CREATE TABLE IF NOT EXISTS statement_lines (
    request_id TEXT, id TEXT, number INTEGER, cents INTEGER, kind TEXT, status TEXT, at INTEGER, accounting_date INTEGER,
    PRIMARY KEY (request_id, id, number)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS differences (
    day TEXT, id TEXT, difference TEXT, ours_cents INTEGER, theirs_cents INTEGER, ours_status TEXT, theirs_status TEXT,
    kind TEXT, at INTEGER
);

-- What outlasts a statement's lines: its transfers, ours or others', and when the SPI settled each operation that we
-- have no instant for.
CREATE TABLE IF NOT EXISTS transfers (id TEXT, at INTEGER, cents INTEGER, day TEXT, PRIMARY KEY (id, day));
CREATE TABLE IF NOT EXISTS listed_settlements (operation_id TEXT PRIMARY KEY, at INTEGER, accounting_date INTEGER);

-- Each reading of the balance, available and blocked together. Its drift is NULL until it has been judged.
CREATE TABLE IF NOT EXISTS readings (
    at INTEGER PRIMARY KEY, cents INTEGER, lowest_drift_cents INTEGER, highest_drift_cents INTEGER
);
