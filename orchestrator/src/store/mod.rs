//! One run's SQLite database: one writer, and any number of readers.
//!
//! A batch of changes is durable as a whole or not at all. The format has a version; an older one
//! is migrated on opening, and a newer one is refused.

pub(crate) mod archive;
mod folder;
pub(crate) mod timeline;
mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use orch_core::state::{Change, Request, RunInfo, RunState};
use orch_core::usage::Reservation;
use orch_protocol::link::RequestId;
use orch_protocol::transcript::Entry;
use orch_workflows::{SourceFile, Sources};
use rusqlite::{Connection, OpenFlags, Params, Row, Transaction, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::folder::{RunFolder, RunLock, Runs};
pub(crate) use self::writer::Writer;
use crate::error::Error;
use crate::events::Stamped;
use crate::project::Captured;

/// Step *n* leads from format *n* to format *n* + 1. Append; never edit a released step.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a record is malformed: {0}")]
    Record(#[from] serde_json::Error),
    #[error("it lacks the run's {0}")]
    Missing(&'static str),
}

#[derive(Debug)]
pub(crate) struct Store {
    connection: Connection,
    path: PathBuf,
}

impl Store {
    pub(crate) fn create(path: &Path, info: &RunInfo, files: &Captured) -> Result<Self, Error> {
        let mut store = Self::connect(path, OpenFlags::default())?;
        store.use_write_ahead_log()?;
        store.transact(|transaction| {
            migrate(transaction, 0)?;
            insert_sources(transaction, files)?;
            write(transaction, &Change::Info(Box::new(info.clone())))
        })?;
        Ok(store)
    }

    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let mut store = Self::connect(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
        let format = store.read(|store| format_of(&store.connection))?;
        if format > MIGRATIONS.len() {
            let writer = store.meta("orch_version").map(|version| format!("orch {version}"));
            return Err(Error::new(format!(
                "{} was written by {} in format {format}, which is newer than format {} of this \
                 orch {}",
                path.display(),
                writer.as_deref().unwrap_or("another orch"),
                MIGRATIONS.len(),
                env!("CARGO_PKG_VERSION"),
            ))
            .hint("upgrade orch to open it"));
        }
        if (1..MIGRATIONS.len()).contains(&format) {
            // Another orch may have migrated it since.
            store.transact(|transaction| migrate(transaction, format_of(transaction)?))?;
        }
        Ok(store)
    }

    fn use_write_ahead_log(&self) -> Result<(), Error> {
        self.connection
            .pragma_update(None, "journal_mode", "WAL")
            .map_err(|error| unwritable(&self.path, error))
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self, Error> {
        let connect = || -> rusqlite::Result<_> {
            let connection = Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(Duration::from_secs(2))?;
            // A reservation must outlast a power cut, not only a crash.
            connection.pragma_update(None, "synchronous", "FULL")?;
            Ok(connection)
        };
        let connection = connect().map_err(|error| unreadable(path, error))?;
        Ok(Self { connection, path: path.into() })
    }

    fn write(&mut self, changes: &[Change], events: &[Stamped]) -> Result<(), Error> {
        self.transact(|transaction| {
            changes.iter().try_for_each(|change| write(transaction, change))?;
            let mut insert = transaction.prepare_cached("INSERT INTO events (event) VALUES (?)")?;
            events.iter().try_for_each(|event| Ok(insert.execute([json(event)?]).map(drop)?))
        })
    }

    /// Replaces the run's files, together with the changes that go with them.
    pub(crate) fn revise(&mut self, files: &Captured, changes: &[Change]) -> Result<(), Error> {
        self.transact(|transaction| {
            transaction.execute("DELETE FROM sources", [])?;
            insert_sources(transaction, files)?;
            changes.iter().try_for_each(|change| write(transaction, change))
        })
    }

    /// Writes a consistent copy, in one file.
    fn copy_to(&self, path: &Path) -> Result<(), Error> {
        let copied = self.connection.execute("VACUUM INTO ?", [path.to_string_lossy()]);
        copied.map(drop).map_err(|error| unwritable(path, error))
    }

    pub(crate) fn state(&self) -> Result<RunState, Error> {
        self.read(|store| {
            // One snapshot, even while a run writes.
            let _snapshot = store.connection.unchecked_transaction()?;
            let mut state = RunState::new(serde_json::from_str(&store.meta("run")?)?);
            store.each("SELECT record FROM items", [], |row| {
                state.apply(&Change::Item(json_at(row, 0)?));
                Ok(())
            })?;
            store.each("SELECT record FROM sessions ORDER BY number", [], |row| {
                state.apply(&Change::Session(json_at(row, 0)?));
                Ok(())
            })?;
            let requests = "SELECT id, item, session, model, held, is_bound, charge FROM requests";
            store.each(requests, [], |row| {
                let id = RequestId(row.get::<_, i64>(0)?.cast_unsigned());
                let model = serde_json::from_value(row.get::<_, String>(3)?.into())?;
                let reservation =
                    Reservation { model, held: json_at(row, 4)?, is_bound: row.get(5)? };
                let request = Request { item: row.get(1)?, session: row.get(2)?, reservation };
                state.apply(&Change::Reserved(id, request));
                if let Some(charge) = row.get::<_, Option<String>>(6)? {
                    state.apply(&Change::Settled(id, serde_json::from_str(&charge)?));
                }
                Ok(())
            })?;
            Ok(state)
        })
    }

    pub(crate) fn entries(&self, session: &str) -> Result<Vec<Entry>, Error> {
        self.read(|store| {
            let mut entries = Vec::new();
            let query = "SELECT coalesce(entries.entry, shared_entries.entry) FROM entries \
                         LEFT JOIN shared_entries USING (hash) WHERE session = ? ORDER BY id";
            store.each(query, [session], |row| {
                entries.push(json_at(row, 0)?);
                Ok(())
            })?;
            Ok(entries)
        })
    }

    /// Includes the sessions that a later one has replaced.
    pub(crate) fn session_ids(&self) -> Result<Vec<String>, Error> {
        self.read(|store| {
            let mut statement = store.connection.prepare("SELECT id FROM sessions")?;
            Ok(statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn sources(&self) -> Result<Captured, Error> {
        self.read(|store| {
            let files = |role: &str| -> Result<Vec<SourceFile>, Fault> {
                let mut files = Vec::new();
                let query = "SELECT path, bytes FROM sources WHERE role = ? ORDER BY rowid";
                store.each(query, [role], |row| {
                    files.push(SourceFile { path: row.get(0)?, bytes: row.get(1)? });
                    Ok(())
                })?;
                Ok(files)
            };
            let sources = Sources {
                workflow: files("workflow")?.pop().ok_or(Fault::Missing("workflow"))?,
                user_config: files("user_config")?.pop(),
                agent_files: files("agent")?,
                inputs: files("inputs")?.pop(),
            };
            Ok(Captured { sources, named: files("named")? })
        })
    }

    fn meta(&self, key: &str) -> Result<String, Fault> {
        let query = "SELECT value FROM meta WHERE key = ?";
        Ok(self.connection.query_row(query, [key], |row| row.get(0))?)
    }

    fn each(
        &self,
        query: &str,
        parameters: impl Params,
        mut visit: impl FnMut(&Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut statement = self.connection.prepare_cached(query)?;
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T, Fault>) -> Result<T, Error> {
        read(self).map_err(|fault| unreadable(&self.path, fault))
    }

    fn transact(
        &mut self,
        work: impl FnOnce(&Transaction) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let transact = || -> Result<(), Fault> {
            let behavior = TransactionBehavior::Immediate;
            let transaction = self.connection.transaction_with_behavior(behavior)?;
            work(&transaction)?;
            Ok(transaction.commit()?)
        };
        transact().map_err(|fault| unwritable(&self.path, fault))
    }
}

fn unreadable(path: &Path, fault: impl Into<Fault>) -> Error {
    Error::new(format!("cannot open the store {}: {}", path.display(), fault.into()))
        .hint("check its permissions and the free space; a damaged run's branches are still in git")
}

fn unwritable(path: &Path, fault: impl Into<Fault>) -> Error {
    Error::new(format!("cannot write the store {}: {}", path.display(), fault.into()))
        .hint("free some disk space (`orch clean` may help) or restore write access")
}

fn format_of(connection: &Connection) -> Result<usize, Fault> {
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(format as usize)
}

fn migrate(transaction: &Transaction, from: usize) -> Result<(), Fault> {
    for (format, step) in (1u32..).zip(MIGRATIONS).skip(from) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", format)?;
    }
    let stamp = "INSERT OR REPLACE INTO meta VALUES ('orch_version', ?)";
    transaction.execute(stamp, [env!("CARGO_PKG_VERSION")])?;
    Ok(())
}

fn insert_sources(transaction: &Transaction, files: &Captured) -> Result<(), Fault> {
    let Captured { sources, named } = files;
    let roles = [
        ("workflow", std::slice::from_ref(&sources.workflow)),
        ("user_config", sources.user_config.as_slice()),
        ("agent", &sources.agent_files),
        ("inputs", sources.inputs.as_slice()),
        ("named", named),
    ];
    for (role, files) in roles {
        for file in files {
            let insert = "INSERT INTO sources VALUES (?, ?, ?)";
            transaction.execute(insert, params![role, file.path, file.bytes])?;
        }
    }
    Ok(())
}

fn write(transaction: &Transaction, change: &Change) -> Result<(), Fault> {
    let run = |sql: &str, parameters: &[&dyn rusqlite::ToSql]| -> Result<(), Fault> {
        transaction.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    };
    match change {
        Change::Info(info) => {
            run("INSERT OR REPLACE INTO meta VALUES ('run', ?)", params![json(info)?])
        }
        Change::Item(item) => {
            run("INSERT OR REPLACE INTO items VALUES (?, ?)", params![item.id, json(item)?])
        }
        Change::RemoveItem(id) => run("DELETE FROM items WHERE id = ?", params![id]),
        Change::Session(session) => run(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?)",
            params![session.id, session.number, json(session)?],
        ),
        Change::Entry { session, entry } if entry.is_shared() => {
            let entry = json(entry)?;
            let hash = blake3::hash(entry.as_bytes()).to_string();
            run("INSERT OR IGNORE INTO shared_entries VALUES (?, ?)", params![hash, entry])?;
            run("INSERT INTO entries (session, hash) VALUES (?, ?)", params![session, hash])
        }
        Change::Entry { session, entry } => run(
            "INSERT INTO entries (session, entry) VALUES (?, ?)",
            params![session, json(entry)?],
        ),
        Change::Reserved(id, Request { item, session, reservation }) => {
            let Reservation { model, held, is_bound } = reservation;
            run(
                "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, NULL)",
                params![
                    id.0.cast_signed(),
                    item,
                    session,
                    model.to_string(),
                    json(held)?,
                    is_bound
                ],
            )
        }
        Change::Settled(id, charge) => run(
            "UPDATE requests SET charge = ? WHERE id = ? AND charge IS NULL",
            params![json(charge)?, id.0.cast_signed()],
        ),
    }
}

fn json(value: &impl Serialize) -> Result<String, Fault> {
    Ok(serde_json::to_string(value)?)
}

fn json_at<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, Fault> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}
