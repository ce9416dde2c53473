//! A project's state folder and repository, kept in the source tree and put back somewhere else.
//!
//! A run's database is kept as SQL, so that the place and the server in it can be replaced.

use std::fs;
use std::path::{Path, PathBuf};
use std::string::FromUtf8Error;

use rusqlite::Connection;
use rusqlite::types::ValueRef;

use crate::support::*;

pub(super) const STATE: &str = "home/.local/state/orch";
const BUNDLE: &str = "repository.bundle";

pub(super) struct Fixture {
    pub(super) folder: PathBuf,
}

impl Fixture {
    pub(super) fn all() -> Vec<Self> {
        let entries = fs::read_dir(shelf()).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.is_dir()).map(|folder| Self { folder }).collect()
    }

    pub(super) fn for_format_of(project: &Project) -> Self {
        let database = project.files_under(STATE).into_iter().find(|it| it.ends_with("run.db"));
        let format = format_of(&Connection::open(database.unwrap()).unwrap());
        Self { folder: shelf().join(format!("format-{format}")) }
    }

    pub(super) fn save(&self, project: &Project, server: &Server) {
        fs::create_dir(&self.folder).expect("a format is written only once");
        project.git(&["bundle", "create", self.folder.join(BUNDLE).to_str().unwrap(), "--all"]);
        // SQLite's log is read through the database, and is gone once that is closed.
        for file in project.files_under(STATE).iter().filter(|it| it.ends_with("run.db")) {
            fs::write(file.with_extension("sql"), dump(&Connection::open(file).unwrap())).unwrap();
            fs::remove_file(file).unwrap();
            // Megabytes that only hold disk space in reserve.
            fs::remove_file(file.with_file_name("ballast")).unwrap();
        }
        let swaps = placeholders(project, server).map(|(placeholder, value)| (value, placeholder));
        copy(project, Path::new(&project.path(STATE)), &self.folder.join("state"), &swaps);
    }

    pub(super) fn restore(&self, project: &Project, server: &Server) {
        let bundle = self.folder.join(BUNDLE);
        project.git(&["fetch", "--update-head-ok", bundle.to_str().unwrap(), "refs/*:refs/*"]);
        project.git(&["reset", "--hard"]);
        let swaps = placeholders(project, server);
        copy(project, &self.folder.join("state"), Path::new(&project.path(STATE)), &swaps);
        for file in project.files_under(STATE).iter().filter(|it| it.ends_with("run.sql")) {
            let database = Connection::open(file.with_extension("db")).unwrap();
            database.execute_batch(&fs::read_to_string(file).unwrap()).unwrap();
            fs::remove_file(file).unwrap();
        }
    }
}

fn shelf() -> PathBuf {
    source_root().join("tests/stored")
}

/// In text files, each swap's first string becomes its second.
fn copy(project: &Project, from: &Path, to: &Path, swaps: &[(String, String)]) {
    for file in project.files_under(from.to_str().unwrap()) {
        let swapped = |text: String| swaps.iter().fold(text, |it, (old, new)| it.replace(old, new));
        let bytes = String::from_utf8(fs::read(&file).unwrap())
            .map_or_else(FromUtf8Error::into_bytes, |text| swapped(text).into());
        project.write(to.join(file.strip_prefix(from).unwrap()).to_str().unwrap(), bytes);
    }
}

fn placeholders(project: &Project, server: &Server) -> [(String, String); 2] {
    [("@ROOT@/".into(), project.path("")), ("@SERVER@".into(), server.address().to_string())]
}

fn format_of(database: &Connection) -> u32 {
    database.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

fn dump(database: &Connection) -> String {
    let mut sql = format!("PRAGMA user_version = {};\n", format_of(database));
    let objects = "SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY rowid";
    let mut objects = database.prepare(objects).unwrap();
    for object in objects.query_map([], |row| row.try_into()).unwrap() {
        let (kind, name, definition): (String, String, String) = object.unwrap();
        sql += &format!("{definition};\n");
        if kind == "table" {
            sql.extend(inserts(database, &name));
        }
    }
    sql
}

fn inserts(database: &Connection, table: &str) -> Vec<String> {
    let mut query = database.prepare(&format!("SELECT * FROM {table} ORDER BY rowid")).unwrap();
    let columns = query.column_count();
    let rows = query.query_map([], |row| {
        let values: Vec<_> = (0..columns).map(|at| literal(row.get_ref_unwrap(at))).collect();
        Ok(format!("INSERT INTO {table} VALUES ({});\n", values.join(", ")))
    });
    rows.unwrap().map(Result::unwrap).collect()
}

fn literal(value: ValueRef) -> String {
    let quoted = |bytes| format!("'{}'", str::from_utf8(bytes).unwrap().replace('\'', "''"));
    match value {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => format!("{number:?}"),
        ValueRef::Text(text) => quoted(text),
        ValueRef::Blob(bytes) => format!("CAST({} AS BLOB)", quoted(bytes)),
    }
}
