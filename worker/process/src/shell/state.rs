//! What carries over from one command to the next, and across a resume.
//!
//! Only differences from the launcher's environment are kept, so a variable that was passed
//! through is never copied, and a resumed session gets today's value of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use orch_base::fs::{Durability, write_atomic};
use orch_base::secrets::{Masker, looks_secret};
use orch_base::text::clip;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::scratch::{LARGEST_REPORT, Scratch};
use crate::{Launch, Launcher, Streams};

const FILE: &str = "shell.json";
const PRELUDE: &str = include_str!("prelude.bash");
/// On one line, so that bash's messages number the command's lines from 1.
const DRIVER: &str = r#". "$1"; eval "$__orch_command"; { __orch_status=$?; builtin set +x; } 2>/dev/null; "$__orch_linger"; exit "$__orch_status""#;
/// Bash sets these for itself.
const VOLATILE: [&str; 5] = ["_", "PWD", "SHLVL", "SHELLOPTS", "BASHOPTS"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Foreground,
    /// Lasts until all that it started with `&` has ended.
    Job,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// Relative to the worktree if it is inside.
    directory: PathBuf,
    /// `None` for a variable that was unset.
    variables: BTreeMap<String, Option<String>>,
    /// Definitions, as bash prints them.
    functions: BTreeSet<String>,
    /// The one option that is kept: without it, a function's patterns would silently stop matching.
    extglob: bool,
}

/// The state as it is stored in the state folder.
#[derive(Serialize, Deserialize)]
struct Saved {
    worktree: PathBuf,
    state: State,
    /// The names of what was left out because it may be secret.
    withheld: Vec<String>,
}

#[derive(Clone)]
pub(super) struct StateStore(Arc<Shared>);

struct Shared {
    /// As commands see it.
    worktree: PathBuf,
    /// The same folder, as orch sees it.
    real_worktree: PathBuf,
    state_dir: PathBuf,
    masker: Masker,
    /// Held during file operations, so only blocking threads take it.
    loaded: Mutex<Option<Loaded>>,
    resume_note: Mutex<Option<String>>,
}

#[derive(Clone)]
struct Loaded {
    /// Without symbolic links, as bash reports it.
    worktree: PathBuf,
    state: State,
}

impl StateStore {
    pub(super) fn new(launcher: &Launcher, state_dir: PathBuf, masker: Masker) -> Self {
        let (worktree, real_worktree) = (launcher.worktree_inside(), launcher.worktree().into());
        let (loaded, resume_note) = Default::default();
        Self(Arc::new(Shared { worktree, real_worktree, state_dir, masker, loaded, resume_note }))
    }

    /// The script that restores the state and defines `command`, and the state that it restores.
    pub(super) async fn prelude(&self, command: &str, role: Role) -> io::Result<(String, State)> {
        let shared = Arc::clone(&self.0);
        let loaded =
            spawn_blocking(move || shared.with_loaded(|loaded| shared.ready(loaded))).await??;
        let linger = if role == Role::Job { "wait" } else { ":" };
        let (restore, command) = (loaded.restore(), quote(command));
        let script =
            format!("{PRELUDE}__orch_linger={linger}\n__orch_command={command}\n{restore}");
        Ok((script, loaded.state))
    }

    pub(super) fn launch(&self, scratch: &Scratch, streams: Streams) -> Launch {
        let mut args = ["--noprofile", "--norc", "-c", DRIVER, "bash"].map(Into::into).to_vec();
        args.extend([scratch.script().into(), scratch.report().into()]);
        Launch { program: "bash".into(), args, cwd: self.0.worktree.clone(), stdin: None, streams }
    }

    pub(super) fn take_resume_note(&self) -> Option<String> {
        self.0.resume_note.lock().take()
    }

    /// Adopts the state that a command left, and returns a note about it for the model.
    pub(super) async fn update(&self, before: State, scratch: Arc<Scratch>) -> Option<String> {
        let shared = Arc::clone(&self.0);
        let updated = spawn_blocking(move || {
            shared.with_loaded(|loaded| shared.update(loaded, &before, scratch.read_report()))
        });
        let updated = updated.await.unwrap_or_else(|panic| Err(panic.into()));
        updated.unwrap_or_else(|error| Some(format!("The shell's state was not saved: {error}")))
    }
}

impl Shared {
    fn with_loaded<T>(&self, work: impl FnOnce(&mut Loaded) -> io::Result<T>) -> io::Result<T> {
        let mut loaded = self.loaded.lock();
        match &mut *loaded {
            Some(loaded) => work(loaded),
            None => work(loaded.insert(self.load()?)),
        }
    }

    /// Refuses one command if the directory is gone. Running `rm -r *` anywhere but where its
    /// author meant would be worse than failing.
    fn ready(&self, loaded: &mut Loaded) -> io::Result<Loaded> {
        // Only the command can look outside the worktree, since its sandbox has other mounts.
        let directory = &loaded.state.directory;
        if directory.is_absolute() || self.real_worktree.join(directory).is_dir() {
            return Ok(loaded.clone());
        }
        let gone = clip(&std::mem::take(&mut loaded.state.directory).to_string_lossy(), 200);
        self.save(loaded)?;
        Err(io::Error::other(format!(
            "the working directory `{gone}` is gone. The shell is now in the worktree's root."
        )))
    }

    fn load(&self) -> io::Result<Loaded> {
        let worktree = self.worktree.clone();
        let path = self.state_dir.join(FILE);
        let saved = match fs::read(&path) {
            Ok(json) => serde_json::from_slice::<Saved>(&json),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let loaded = Loaded { worktree, state: State::default() };
                return self.save(&loaded).map(|()| loaded);
            }
            Err(error) => return Err(at(&path, error)),
        };
        let mut note = "The shell was restarted: earlier jobs have ended, and temporary files \
            may be gone."
            .to_owned();
        let mut state = State::default();
        match saved {
            Ok(saved) => {
                state = saved.state.moved(&saved.worktree, &worktree);
                if saved.worktree != worktree {
                    note += &format!(" The worktree is now at {}.", worktree.display());
                }
                if !saved.withheld.is_empty() {
                    let names = clip(&saved.withheld.join(", "), 120);
                    note += &format!(" Not restored, as they may be secret: {names}.");
                }
            }
            Err(_) => note += " The directory, variables and functions could not be restored.",
        }
        *self.resume_note.lock() = Some(note);
        Ok(Loaded { worktree, state })
    }

    fn update(
        &self,
        loaded: &mut Loaded,
        before: &State,
        report: io::Result<Vec<u8>>,
    ) -> io::Result<Option<String>> {
        const NOT_KEPT: &str = "Changes to the directory, variables and functions were not kept";
        let (mut state, directory) = match report.map(|report| State::parse(&report)) {
            Ok(Some(parsed)) => parsed,
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Ok(Some(format!("{NOT_KEPT}: they exceed {LARGEST_REPORT} bytes.")));
            }
            Ok(None) | Err(_) => return Ok(Some(format!("{NOT_KEPT}: the shell ended abruptly."))),
        };
        if let Some(directory) = &directory {
            state.directory = directory.strip_prefix(&loaded.worktree).unwrap_or(directory).into();
        }
        let now = match state.directory.to_string_lossy() {
            root if root.is_empty() => "the worktree's root".to_owned(),
            path => clip(&path, 200),
        };
        let note = match directory {
            None => Some(format!("The working directory is gone. The shell is now in {now}.")),
            Some(_) if state.directory == before.directory => None,
            Some(_) => Some(format!("The shell is now in {now}.")),
        };
        // A command that changed nothing must not undo one that ran beside it.
        if state != *before {
            loaded.state = state;
            self.save(loaded)?;
        }
        Ok(note)
    }

    fn save(&self, loaded: &Loaded) -> io::Result<()> {
        let mut state = loaded.state.clone();
        let is_secret = |text: &str| self.masker.holds_secret(text);
        let variables = state.variables.extract_if(.., |name, value| {
            is_secret(name)
                || value.as_ref().is_some_and(|value| looks_secret(name) || is_secret(value))
        });
        let mut withheld: Vec<String> = variables.map(|(name, _)| name).collect();
        let functions = state.functions.extract_if(.., |definition| is_secret(definition));
        withheld.extend(functions.map(|definition| clip(&definition, 40)));
        if is_secret(&state.directory.to_string_lossy()) {
            state.directory = PathBuf::new();
            withheld.push("the working directory".to_owned());
        }
        let withheld = withheld.iter().map(|name| self.masker.mask(name).into_owned()).collect();
        let worktree = loaded.worktree.to_string_lossy().into_owned().into();
        let json = serde_json::to_vec(&Saved { worktree, state, withheld })?;

        write_atomic(&self.state_dir.join(FILE), &json, Durability::Buffered)
    }
}

impl Loaded {
    fn restore(&self) -> String {
        // A function may have been defined with extglob on, and would not parse without it.
        let mut script = "builtin shopt -s extglob\n".to_owned();
        for definition in &self.state.functions {
            script += &format!("builtin eval {}\n", quote(definition));
        }
        if !self.state.extglob {
            script += "builtin shopt -u extglob\n";
        }
        for (name, value) in &self.state.variables {
            script += &match value {
                Some(value) => format!("builtin export {}\n", quote(&format!("{name}={value}"))),
                None => format!("builtin unset -v {}\n", quote(name)),
            };
        }
        if !self.state.directory.as_os_str().is_empty() {
            let directory = self.worktree.join(&self.state.directory);
            // `cd -` should lead where it did, not to the root in which this process began.
            script += &format!(
                "__orch_old=${{OLDPWD-}}; __orch_enter {}; OLDPWD=${{__orch_old:-$OLDPWD}}\n",
                quote(&directory.to_string_lossy())
            );
        }
        script
    }
}

impl State {
    /// Parses the report that `prelude.bash` describes. The directory is `None` if it is gone.
    fn parse(report: &[u8]) -> Option<(Self, Option<PathBuf>)> {
        let report = String::from_utf8_lossy(report);
        let (mut before, mut now) = (BTreeMap::new(), BTreeMap::new());
        let (mut state, mut directory) = (Self::default(), None);
        for record in report.strip_suffix("\0.\0")?.split('\0') {
            match record.split_at_checked(1)? {
                ("b", variable) => before.extend(variable.split_once('=')),
                ("v", variable) => now.extend(variable.split_once('=')),
                ("f", definition) => drop(state.functions.insert(definition.to_owned())),
                ("d", path) => directory = Some(PathBuf::from(path)),
                ("x", "") => state.extglob = true,
                _ => return None,
            }
        }
        state.variables = (before.keys().chain(now.keys()))
            .filter(|name| !VOLATILE.contains(name) && before.get(*name) != now.get(*name))
            .map(|name| ((*name).to_owned(), now.get(name).map(|value| (*value).to_owned())))
            .collect();
        Some((state, directory))
    }

    /// Rewrites paths into the old worktree, as in `PATH`, which may now be another task's.
    fn moved(mut self, from: &Path, to: &Path) -> Self {
        let (from, to) = (from.to_string_lossy(), to.to_string_lossy());
        for value in self.variables.values_mut().flatten() {
            *value = value.replace(&*from, &to);
        }
        self.functions = self.functions.iter().map(|text| text.replace(&*from, &to)).collect();
        self
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
