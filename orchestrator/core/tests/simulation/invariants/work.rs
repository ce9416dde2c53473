//! Paid work is never lost or paid for twice: whatever runs again needs a reason from the manual.

use std::collections::{BTreeMap, BTreeSet};

use orch_agents::failure::FailureKind;
use orch_base::git::CommitId;
use orch_core::Mode;
use orch_core::revise::Retry;
use orch_core::state::{Change, RunState, Session};
use orch_core::status::Status;
use orch_protocol::assignment::{Assignment, Work as Kind};
use orch_protocol::merge::Group;
use orch_protocol::outcome::Outcome;

use super::{Invariant, ensure};
use crate::coverage::Rare;
use crate::git::Patch;
use crate::worker::Step;
use crate::workflow::FanOut;
use crate::world::World;

#[derive(Default)]
pub(crate) struct Work {
    /// By item.
    jobs: BTreeMap<String, LastJob>,
    /// By session, the patch of its last success, as its worker reported it.
    pub(super) successes: BTreeMap<String, Option<Patch>>,
    /// Each item with a note that no model has answered yet.
    pub(super) notes: BTreeSet<(String, String)>,
    /// The items that a retry has ever named.
    named: BTreeSet<String>,
    /// The items with a stored session whose job has not started.
    starting: BTreeSet<String>,
    /// Those whose job then never started, or did so on a full disk.
    unseen: BTreeSet<String>,
    /// The items that have ended in this invocation.
    pub(super) ended: BTreeSet<String>,
}

/// An item's last job, and what has happened since it started.
struct LastJob {
    session: String,
    start: CommitId,
    revision: Option<u32>,
    inputs: Inputs,
    /// As stored. `None` if it has not ended.
    ending: Option<Option<FailureKind>>,
    is_revised: bool,
    is_named: bool,
    is_retried: bool,
}

#[derive(PartialEq)]
struct Inputs {
    /// The results that it reads.
    content: Vec<String>,
    /// Where those and its own start are, and what it forks or merges.
    places: Vec<String>,
    files: Vec<String>,
}

impl Inputs {
    fn of(job: &Assignment) -> Self {
        let place = |commit: &CommitId| commit.short().to_owned();
        let mut inputs =
            Self { content: Vec::new(), places: vec![place(&job.start)], files: Vec::new() };
        match &job.work {
            Kind::Session(spec) => {
                for mut parts in
                    spec.prompt.split('|').skip(1).map(|it| it.split('~').map(str::to_owned))
                {
                    inputs.content.extend(parts.next());
                    inputs.places.extend(parts.next());
                }
                inputs.places.extend(spec.fork.as_ref().map(|it| it.session_id.clone()));
                inputs.files.clone_from(&spec.focus);
            }
            Kind::Merge(spec) => {
                for Group { branch, sources } in &spec.groups {
                    inputs.places.push(branch.clone());
                    inputs.places.extend(
                        sources.iter().map(|it| format!("{} {}", it.id, place(&it.commit))),
                    );
                }
            }
            Kind::Command(_) | Kind::Baseline => {}
        }
        inputs
    }
}

impl Work {
    pub(super) fn on_invoke(&mut self, mode: Mode) {
        self.ended.clear();
        self.unseen.append(&mut self.starting);
        let is_retried = mode == Mode::Resume { retry_failed: true };
        self.jobs.values_mut().for_each(|job| job.is_retried |= is_retried);
    }

    pub(crate) fn on_revision(&mut self, state: &RunState, retry: &Retry) {
        let merges = state.sessions.values().filter_map(|it| it.merged.as_ref());
        let rejected = merges.filter(|_| retry.redoes_failed).flat_map(|it| &it.rejected);
        let named = BTreeSet::from_iter(rejected.map(|it| &it.id).chain(retry.items.keys()));
        for (id, job) in &mut self.jobs {
            job.is_revised = true;
            job.is_named |= named.contains(id);
            job.is_retried |= retry.redoes_failed;
        }
        let notes = retry.items.iter().filter_map(|(id, note)| Some((id.clone(), note.clone()?)));
        self.notes.extend(notes);
        self.named.extend(retry.items.keys().cloned());
    }
}

pub(super) fn on_execute(world: &mut World, job: &Assignment) {
    let (id, inputs) = (&job.id, Inputs::of(job));
    let stored = world.store.sessions.get(&job.session_id).map(|(_, it)| it);
    ensure!(stored.is_some(), Invariant::PaidOnce, "{id} starts before its session is stored");
    let new = LastJob {
        session: job.session_id.clone(),
        start: job.start.clone(),
        revision: stored.and_then(revision_of),
        inputs,
        ending: None,
        is_revised: false,
        is_named: false,
        is_retried: false,
    };
    let is_first = !world.work.jobs.contains_key(id);
    world.work.starting.remove(id);
    let is_comparable = !world.work.unseen.remove(id) && job.parent.is_none();
    match world.work.jobs.remove(id).filter(|_| is_comparable) {
        Some(last) => {
            let is_paid = world.store.replies(&last.session) > 0;
            let result = justify(job, &last, &new, is_paid);
            ensure!(result.is_ok(), Invariant::PaidOnce, "{id} {}", result.unwrap_err());
            let has_ended = matches!(last.status(), Some(Status::Succeeded | Status::Failed));
            let is_new = new.session != last.session;
            if last.is_revised && (has_ended || is_new) || is_new && new.inputs != last.inputs {
                world.bill.items.remove(id);
            }
        }
        None => drop(world.bill.items.remove(id)),
    }
    let is_exempt = !is_first || job.parent.is_some() || world.work.named.contains(id);
    let list = world.workflow.task(&job.task).unwrap().fan_out.as_ref();
    let is_left_out = matches!(list, Some(FanOut::List(_))) && !id.ends_with("[0]");
    let is_sampled = world.store.info.as_ref().unwrap().sample.is_some();
    ensure!(
        !is_sampled || !is_left_out || is_exempt,
        Invariant::Order,
        "{id} is not in the sample"
    );
    world.work.jobs.insert(id.clone(), new);
}

fn revision_of(session: &Session) -> Option<u32> {
    session.revision.as_ref().map(|it| it.number)
}

impl LastJob {
    fn status(&self) -> Option<Status> {
        self.ending.map(|kind| kind.map_or(Status::Succeeded, Status::of))
    }
}

/// The tables of `docs/reference/runs.md` and `docs/reference/retry.md`.
fn justify(
    job: &Assignment,
    last: &LastJob,
    new: &LastJob,
    is_paid: bool,
) -> Result<(), &'static str> {
    use FailureKind::{Provider, Setup, Timeout, Workspace};
    let (is_new, has_failed) = (new.session != last.session, last.status() == Some(Status::Failed));
    let has_succeeded = last.status() == Some(Status::Succeeded);
    let is_agent = matches!(job.work, Kind::Session(_));
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    if !last.is_revised {
        let was_cut_off =
            is_agent && matches!(last.ending, Some(Some(Provider | Setup | Timeout | Workspace)));
        return match () {
            _ if new.inputs != last.inputs => Ok(()),
            _ if has_succeeded => Err("runs again after it has succeeded"),
            _ if has_failed && !last.is_retried => Err("runs again after it has failed"),
            _ => {
                require(!is_new || !is_paid || has_failed && !was_cut_off, "drops its conversation")
            }
        };
    }
    let is_asked = last.is_named || has_failed && last.is_retried;
    let reads_news = new.inputs.content != last.inputs.content;
    if !is_agent {
        return Ok(());
    }
    if is_new {
        return require(!is_paid || is_asked || reads_news, "starts over in a revision");
    }
    let is_redone = job.revision.as_ref().is_none_or(|it| it.result.is_none());
    let has_news = is_asked || new.inputs.files != last.inputs.files;
    require(!has_succeeded || !is_redone || has_news, "gets an agent although it has succeeded")
}

pub(super) fn on_write(world: &mut World, change: &Change) {
    match change {
        Change::Entry { session, entry } => {
            let Step::Reply { after, told, .. } = Step::of(entry) else { return };
            let (item, stored) =
                (&world.store.sessions[session].1.item, world.store.replies(session));
            ensure!(
                after == stored,
                Invariant::PaidOnce,
                "{item} records reply {after} after {stored} others"
            );
            let answered =
                world.work.notes.extract_if(.., |(id, note)| id == item && told.contains(note));
            world.coverage.reach_if(answered.count() > 0, Rare::NoteDelivered);
        }
        Change::RemoveItem(id) => world.work.notes.retain(|(item, _)| item != id),
        Change::Session(session) => {
            let Some(job) = world.work.jobs.get_mut(&session.item) else { return };
            if (&job.session, &job.start, job.revision)
                != (&session.id, &session.start, revision_of(session))
            {
                world.work.starting.insert(session.item.clone());
            } else if !session.is_open {
                let failure = session.outcome.as_ref().map(|it| it.conclusion.failure.as_ref());
                job.ending = failure.map(|it| it.map(|it| it.kind));
            }
        }
        _ => {}
    }
}

/// A task has been told that its record is stored, and now knows of this many replies.
pub(crate) fn on_receipt(world: &World, job: &Assignment, replies: u32) {
    let stored = world.store.replies(&job.session_id);
    ensure!(
        stored >= replies,
        Invariant::PaidOnce,
        "{} has a receipt for a reply that is not stored",
        job.id
    );
}

pub(crate) fn on_outcome(world: &mut World, job: &Assignment, outcome: &Outcome) {
    let (failure, commit) =
        (&outcome.conclusion.failure, outcome.change.as_ref().map(|it| &it.commit));
    let patch = commit.and_then(|it| world.git.get(it).patch);
    let kind = failure.as_ref().map(|it| it.kind);
    world.trace(format_args!(
        "{} returns {kind:?} with {:?}, {patch:?}",
        job.id,
        commit.map(CommitId::short)
    ));
    if failure.is_none() && !outcome.conclusion.has_landed {
        world.work.successes.insert(job.session_id.clone(), patch);
    }
}

/// A child ends again each time that its lead continues it.
pub(crate) fn on_item_end(world: &mut World, id: &str) {
    let is_first = world.work.ended.insert(id.to_owned());
    ensure!(is_first || id.contains('/'), Invariant::EndsOnce, "{id} ends twice");
}
