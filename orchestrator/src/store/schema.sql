-- Format 1. Records are JSON; columns exist where a query or the ledger's audit needs them.

-- `orch_version` stays here in every format, so that an older orch can name a newer one.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

-- The workflow and every file that it names, as they were when the run began or was last retried.
CREATE TABLE sources (role TEXT NOT NULL, path TEXT NOT NULL, bytes BLOB NOT NULL) STRICT;

CREATE TABLE items (id TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

CREATE TABLE sessions (id TEXT PRIMARY KEY, number INTEGER NOT NULL, record TEXT NOT NULL) STRICT;

-- An entry that the items of a fan-out record alike is kept once, and named by its hash.
CREATE TABLE shared_entries (hash TEXT PRIMARY KEY, entry TEXT NOT NULL) STRICT;
CREATE TABLE entries (id INTEGER PRIMARY KEY, session TEXT NOT NULL, entry TEXT, hash TEXT) STRICT;
CREATE INDEX entries_by_session ON entries (session);

-- A row is durable before its request is sent. Without a charge, the request may have been billed.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    item TEXT NOT NULL,
    session TEXT NOT NULL,
    model TEXT NOT NULL,
    held TEXT NOT NULL,
    is_bound INTEGER NOT NULL,
    charge TEXT
) STRICT;

CREATE TABLE events (id INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;
