//! The full-text index and the embeddings. Both follow from the files, so the index is rebuilt when
//! they have changed, and thrown away when it is damaged.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::civil::Date;
use orch_base::secrets::Masker;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, TransactionBehavior, params};

use super::files::{self, Files};
use super::vector::Vector;
use super::{days_between, note};
use crate::error::Error;

/// The version is in the name, so that two releases of orch can share the folder.
const FILE: &str = "index-v1.db";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS source (fingerprint TEXT NOT NULL);
    CREATE VIRTUAL TABLE IF NOT EXISTS notes USING fts5(
        text, heading, id UNINDEXED, is_sealed UNINDEXED, day UNINDEXED,
        tokenize = 'porter unicode61'
    );
    CREATE TABLE IF NOT EXISTS vectors (
        model TEXT NOT NULL, id TEXT NOT NULL, vector BLOB NOT NULL, PRIMARY KEY (model, id)
    );";

/// A longer note is indexed in parts, which bounds every answer.
const PART_BYTES: usize = 4_000;
const MOST_TERMS: usize = 200;
const HALF_LIFE_DAYS: f64 = 30.0;
const WEIGHT_OF_A_PERSON: f64 = 1.5;

/// Words that would make every note match.
const COMMON_WORDS: &str = "a all an and any are as at be but by can do does each for from has have \
    how i if in into is it its no not of on or so that the their then there this to was we what \
    when where which with you your";

pub(super) struct Index {
    path: PathBuf,
    connection: Mutex<Option<Connection>>,
}

pub(super) struct Found {
    pub id: String,
    pub text: String,
    is_sealed: bool,
    day: Option<Date>,
}

enum Fault {
    Sqlite(rusqlite::Error),
    Files(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Found {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        let day = row.get::<_, Option<String>>("day")?.and_then(|day| day.parse().ok());
        Ok(Self {
            id: row.get("id")?,
            text: row.get("text")?,
            is_sealed: row.get("is_sealed")?,
            day,
        })
    }

    pub(super) fn origin(&self) -> String {
        match (self.is_sealed, self.day) {
            (false, _) => "by a person".to_owned(),
            (true, None) => "from earlier runs".to_owned(),
            (true, Some(day)) => format!("from a run on {day}"),
        }
    }

    pub(super) fn weight(&self, today: Date) -> f64 {
        match (self.is_sealed, self.day) {
            (false, _) => WEIGHT_OF_A_PERSON,
            (true, None) => 1.0,
            (true, Some(day)) => {
                0.5f64.powf(days_between(day, today).max(0) as f64 / HALF_LIFE_DAYS)
            }
        }
    }
}

impl Index {
    pub(super) fn new(folder: &Path) -> Self {
        Self { path: folder.join(FILE), connection: Mutex::default() }
    }

    /// Best match first. `query` is plain words, with no search syntax.
    pub(super) fn search(
        &self,
        files: &Files,
        masker: &Masker,
        query: &str,
        most: usize,
        today: Date,
    ) -> Result<Vec<Found>, Error> {
        let mut scored = self.matches(files, masker, query)?;
        scored.iter_mut().for_each(|(score, found)| *score *= found.weight(today));
        scored.sort_by(|(a, one), (b, other)| b.total_cmp(a).then_with(|| one.id.cmp(&other.id)));
        Ok(first_distinct(scored.into_iter().map(|(_, found)| found), most))
    }

    /// Each note that has a word of `query`, with its BM25 score.
    pub(super) fn matches(
        &self,
        files: &Files,
        masker: &Masker,
        query: &str,
    ) -> Result<Vec<(f64, Found)>, Error> {
        let Some(terms) = any_of(query) else { return Ok(Vec::new()) };
        self.with_current(files, masker, |connection| {
            let query = "SELECT *, -bm25(notes, 1.0, 0.5) AS fit FROM notes WHERE notes MATCH ?";
            let mut query = connection.prepare_cached(query)?;
            query.query_map([&terms], |row| Ok((row.get("fit")?, Found::read(row)?)))?.collect()
        })
    }

    /// By the id of their note.
    pub(super) fn vectors(
        &self,
        files: &Files,
        masker: &Masker,
        model: &str,
    ) -> Result<HashMap<String, Vector>, Error> {
        self.with_current(files, masker, |connection| {
            let read =
                |row: &Row| Ok((row.get(0)?, Vector::from_bytes(&row.get::<_, Vec<u8>>(1)?)));
            let mut query =
                connection.prepare_cached("SELECT id, vector FROM vectors WHERE model = ?")?;
            query.query_map([model], read)?.collect()
        })
    }

    pub(super) fn store_vectors(
        &self,
        files: &Files,
        masker: &Masker,
        model: &str,
        vectors: &[(String, Vector)],
    ) -> Result<(), Error> {
        self.with_current(files, masker, |connection| {
            let transaction = connection.unchecked_transaction()?;
            for (id, vector) in vectors {
                let row = params![model, id, vector.to_bytes()];
                transaction.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", row)?;
            }
            transaction.commit()
        })
    }

    /// Every note: those by people, then the consolidated ones, then those of runs, newest first.
    pub(super) fn weightiest(
        &self,
        files: &Files,
        masker: &Masker,
        today: Date,
    ) -> Result<Vec<Found>, Error> {
        let mut notes: Vec<_> = self.with_current(files, masker, |connection| {
            connection
                .prepare("SELECT * FROM notes ORDER BY rowid")?
                .query_map([], Found::read)?
                .collect()
        })?;
        notes.sort_by(|a, b| b.weight(today).total_cmp(&a.weight(today)));
        Ok(notes)
    }

    pub(super) fn get(
        &self,
        files: &Files,
        masker: &Masker,
        id: &str,
    ) -> Result<Option<Found>, Error> {
        self.with_current(files, masker, |connection| {
            connection.query_row("SELECT * FROM notes WHERE id = ?", [id], Found::read).optional()
        })
    }

    fn with_current<T>(
        &self,
        files: &Files,
        masker: &Masker,
        query: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let mut kept = self.connection.lock();
        let mut attempt = || -> Result<T, Fault> {
            let mut connection = kept.take().map_or_else(|| self.connect(), Ok)?;
            refresh(&mut connection, files, masker)?;
            Ok(query(kept.insert(connection))?)
        };
        let answer = match attempt() {
            Err(Fault::Sqlite(error))
                if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) =>
            {
                tracing::debug!("rebuilding the memory's index: {error}");
                // If it cannot be removed, the second attempt says what is wrong with it.
                let _ = fs::remove_file(&self.path);
                attempt()
            }
            answer => answer,
        };
        answer.map_err(|fault| match fault {
            Fault::Files(error) => error,
            Fault::Sqlite(error) => {
                Error::new(format!("cannot use {}: {error}", self.path.display()))
            }
        })
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(&self.path)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        connection.execute_batch(SCHEMA)?;
        Ok(connection)
    }
}

pub(super) fn first_distinct(notes: impl IntoIterator<Item = Found>, most: usize) -> Vec<Found> {
    let mut seen = HashSet::new();
    notes.into_iter().filter(|found| seen.insert(found.id.clone())).take(most).collect()
}

fn refresh(connection: &mut Connection, files: &Files, masker: &Masker) -> Result<(), Fault> {
    let is_current = |connection: &Connection, fingerprint: &str| {
        let query = "SELECT count(*) FROM source WHERE fingerprint = ?";
        connection.query_row(query, [fingerprint], |row| row.get(0))
    };
    if is_current(connection, &files::fingerprint(&files.pages().map_err(Fault::Files)?))? {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // List again under the write lock, so that an older list never replaces a newer one. List
    // before reading, so that a change in between is noticed the next time.
    let pages = files.pages().map_err(Fault::Files)?;
    let fingerprint = files::fingerprint(&pages);
    if is_current(&transaction, &fingerprint)? {
        return Ok(());
    }
    transaction.execute_batch("DELETE FROM notes; DELETE FROM source;")?;
    transaction.execute("INSERT INTO source VALUES (?)", [&fingerprint])?;
    for page in pages {
        let day = page.day.map(|day| day.to_string());
        for note in note::parse(&masker.mask(&page.text().map_err(Fault::Files)?)) {
            // Orch's own titles say nothing of the notes below them.
            let heading = if note.is_sealed { "" } else { &note.heading };
            let mut rest = note.text.as_str();
            while !rest.is_empty() {
                let (part, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
                let row = params![part, heading, note::id_of(part), note.is_sealed, day];
                transaction
                    .prepare_cached("INSERT INTO notes VALUES (?, ?, ?, ?, ?)")?
                    .execute(row)?;
                rest = after;
            }
        }
    }
    transaction.execute_batch("DELETE FROM vectors WHERE id NOT IN (SELECT id FROM notes)")?;
    Ok(transaction.commit()?)
}

pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

fn any_of(query: &str) -> Option<String> {
    let mut seen: HashSet<_> = words(COMMON_WORDS).collect();
    let terms = words(query).filter(|word| seen.insert(word.clone())).take(MOST_TERMS);
    terms.map(|word| format!("\"{word}\"")).reduce(|all, term| all + " OR " + &term)
}
