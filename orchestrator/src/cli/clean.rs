//! `orch clean`. It never removes a branch, unsaved work, or anything that a live orch is using.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use clap::Args;
use orch_agents::size::Size;
use orch_core::state::{Item, RunState, Session};
use orch_core::status::Status;
use orch_git::Repository;
use orch_git::pool::{Pool, Slot, SlotState};
use orch_workflows::parse_duration;

use crate::dirs::Dirs;
use crate::error::{Error, OrError};
use crate::store::{RunFolder, Runs};
use crate::terminal::{self, size};

const DEFAULT_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug, Args)]
pub(super) struct CleanArgs {
    /// Remove what has not been used for this long [default: 30d, unless --max-size is given]
    #[arg(long, value_name = "DURATION", value_parser = age)]
    older_than: Option<Duration>,
    /// Remove worktrees, then runs, oldest first, until the rest fits in this size, such as 10G
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// Also remove runs that are paid for in part, which `orch resume` could still finish
    #[arg(long)]
    resumable: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

enum Removable {
    Worktree(Slot),
    Run(RunFolder),
}

struct Found {
    thing: Removable,
    name: String,
    bytes: u64,
    last_used: SystemTime,
}

pub(super) async fn clean(dirs: &Dirs, args: &CleanArgs) -> Result<(), Error> {
    let mut found = survey(dirs).await?;
    let older_than = args.older_than.or(args.max_size.is_none().then_some(DEFAULT_AGE));
    let is_old = |it: &Found| {
        older_than.is_some_and(|age| it.last_used.elapsed().unwrap_or_default() >= age)
    };
    // A worktree costs only time to make again, so worktrees go first.
    found.sort_by_key(|it| (!is_old(it), matches!(it.thing, Removable::Run(_)), it.last_used));
    let (mut kept, mut freed) = (found.iter().map(|it| it.bytes).sum::<u64>(), 0);
    let verb = if args.dry_run { "Would remove" } else { "Removed" };
    for it in &found {
        if !is_old(it) && args.max_size.is_none_or(|most| kept <= most.0) {
            continue;
        }
        let reason_to_keep = match &it.thing {
            Removable::Worktree(slot) => remove_worktree(slot, args).await,
            Removable::Run(folder) => remove_run(dirs, folder, args).await,
        };
        match reason_to_keep.unwrap_or_else(|error| Some(error.to_string())) {
            Some(reason) => terminal::print(format!("Kept {}: {reason}", it.name))?,
            None => {
                (kept, freed) = (kept - it.bytes, freed + it.bytes);
                terminal::print(format!("{verb} {} ({})", it.name, size(it.bytes)))?;
            }
        }
    }
    terminal::print(format!("{verb} {} in all, which leaves {}.", size(freed), size(kept)))
}

async fn survey(dirs: &Dirs) -> Result<Vec<Found>, Error> {
    let mut found = Vec::new();
    for slot in Pool::survey(&dirs.cache).await? {
        let (name, Slot { bytes, last_used, .. }) =
            (format!("worktree {}", slot.path.display()), &slot);
        found.push(Found {
            name,
            bytes: *bytes,
            last_used: *last_used,
            thing: Removable::Worktree(slot),
        });
    }
    for folder in Runs::new(&dirs.state).all()? {
        let used = fs::metadata(folder.database()).or_else(|_| fs::metadata(&folder.path));
        let last_used = used
            .and_then(|it| it.modified())
            .or_error(|| format!("cannot read {}", folder.path.display()))?;
        let bytes = disk_use(&folder.path) + disk_use(&dirs.temp_of(&folder.id));
        found.push(Found {
            name: format!("run {}", folder.id),
            bytes,
            last_used,
            thing: Removable::Run(folder),
        });
    }
    Ok(found)
}

/// Returns the reason for keeping it, or `None` if it is removed.
async fn remove_worktree(slot: &Slot, args: &CleanArgs) -> Result<Option<String>, Error> {
    let reason = match slot.state {
        SlotState::Unsaved => "it holds unsaved work; delete it yourself once that is rescued",
        SlotState::Idle if args.dry_run || slot.remove().await? => return Ok(None),
        SlotState::Idle | SlotState::InUse => "a live run is using it",
    };
    Ok(Some(reason.to_owned()))
}

/// Returns the reason for keeping it, or `None` if it is removed.
async fn remove_run(
    dirs: &Dirs,
    folder: &RunFolder,
    args: &CleanArgs,
) -> Result<Option<String>, Error> {
    let Some(_lock) = folder.try_lock()? else { return Ok(Some("it is running".into())) };
    // Without its repository there is nothing to resume, and no snapshot to delete.
    if let Some(git_dir) = folder.repository().filter(|git_dir| git_dir.exists()) {
        let store = folder.open()?;
        let state = store.state()?;
        if let Some(reason) = reason_to_keep(&state, args.resumable) {
            return Ok(Some(reason));
        }
        if !args.dry_run {
            let checkout = Some(state.info.checkout.as_path()).filter(|checkout| checkout.exists());
            let repository =
                Repository::open(checkout.or(git_dir.parent()).unwrap_or(&git_dir)).await?;
            repository.drop_snapshots(store.session_ids()?).await?;
        }
    }
    if !args.dry_run {
        for path in [dirs.temp_of(&folder.id), folder.path.clone()] {
            match fs::remove_dir_all(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.or_error(|| format!("cannot remove {}", path.display()))?,
            }
        }
    }
    Ok(None)
}

fn reason_to_keep(state: &RunState, even_resumable: bool) -> Option<String> {
    let is_on_its_branch = |it: &Session| {
        it.commit().is_none_or(|commit| it.branch.as_ref().is_some_and(|(_, at)| at == commit))
    };
    let is_saved = |it: &Session| !it.is_open && is_on_its_branch(it);
    let is_unfinished = |item: &Item| {
        item.parent.is_none() && matches!(item.status, Status::Unfunded | Status::Cancelled)
    };
    let is_paid_for = state.usage.totals.requests > 0;
    if !state.sessions.values().all(is_saved) {
        let id = &state.info.id;
        Some(format!(
            "it has work that is on no branch; `orch resume {id} --budget-tokens 0` saves it for free"
        ))
    } else if !even_resumable && is_paid_for && state.items.values().any(is_unfinished) {
        Some("it is paid for in part, and can be resumed; --resumable removes it anyway".into())
    } else {
        None
    }
}

/// Files may come and go meanwhile, so what cannot be measured counts as nothing.
fn disk_use(path: &Path) -> u64 {
    let measure = || -> io::Result<u64> {
        let metadata = fs::symlink_metadata(path)?;
        let entries = metadata.is_dir().then(|| fs::read_dir(path)).transpose()?;
        let below = entries.into_iter().flatten().flatten().map(|entry| disk_use(&entry.path()));
        Ok(metadata.blocks() * 512 + below.sum::<u64>())
    };
    measure().unwrap_or(0)
}

fn age(text: &str) -> Result<Duration, String> {
    let is_zero = text.trim_end_matches(char::is_alphabetic) == "0";
    if is_zero {
        Ok(Duration::ZERO)
    } else {
        parse_duration(text).map_err(|error| error.to_string())
    }
}
