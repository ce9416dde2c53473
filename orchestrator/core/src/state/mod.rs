//! The state of a run, without its transcripts. Reports are computed from it.
//!
//! It changes only through [`Change`]s, which the store also writes, so a resume reads back exactly
//! what the coordinator had in memory.

mod info;

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::ModelId;
use orch_agents::usage::Charge;
use orch_base::git::{CommitId, branch_component};
use orch_protocol::link::RequestId;
use orch_protocol::merge::MergeOutput;
use orch_protocol::outcome::Outcome;
use orch_protocol::revision::Revision;
use orch_protocol::transcript::Entry;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::info::{
    DiffBase, Ending, Enforcement, LeftOut, Night, Nights, ReviewInfo, RevisionInfo, RunInfo,
};
use crate::budget::Amount;
use crate::status::{Exit, Status};
use crate::usage::{Reservation, Usage};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub task: String,
    /// The index of its task in the workflow, and its own index in the task.
    pub position: (usize, usize),
    /// `None` for a task that does not fan out, or has not yet.
    pub value: Option<Value>,
    /// The id of its lead, if it is a child.
    pub parent: Option<String>,
    pub child: Option<Child>,
    pub uses_model: bool,
    /// Whether it is an agent whose changes are kept.
    pub may_edit: bool,
    pub status: Status,
    pub error: Option<Failure>,
    /// Whether it failed and `allow_failure` covers that, which is known once the run has ended.
    pub is_excused: bool,
    /// Whether the item's latest session was for its current inputs.
    pub has_session: bool,
    /// From `orch retry`, until the item has started again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redo: Option<Box<Redo>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Redo {
    /// For its agent, which then goes on from its files.
    pub note: Option<String>,
    /// The note was written for this very item, so an agent gets it even if the checks now pass.
    #[serde(default)]
    pub is_addressed: bool,
}

/// What a lead has asked of its child.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Child {
    pub agent: String,
    pub lead_session: String,
    pub start: CommitId,
    /// The lead's calls that started it and continued it, and the prompt of each.
    pub calls: Vec<String>,
    pub prompts: Vec<String>,
}

impl Item {
    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Running)
    }

    /// Whether an `if` skipped it, or it is no longer among its task's items.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.error
            .as_ref()
            .is_some_and(|it| matches!(it.kind, FailureKind::Condition | FailureKind::Superseded))
    }

    /// The repository paths that it is about.
    pub(crate) fn paths(&self) -> Vec<String> {
        let Some(value) = &self.value else { return Vec::new() };
        let files = value["files"].as_array().into_iter().flatten();
        let paths = [value, &value["path"]].into_iter().chain(files).filter_map(Value::as_str);
        let mut paths: Vec<_> = paths.map(str::to_owned).collect();
        paths.dedup();
        paths
    }

    pub fn ended(&self, error: Option<Failure>) -> Self {
        Self { status: Status::after(error.as_ref()), error, is_excused: false, ..self.clone() }
    }
}

/// One execution of an item. It lasts across resumes while the item's inputs stay the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub item: String,
    /// Counts the item's sessions from 1.
    pub number: u32,
    /// A hash of its inputs.
    pub fingerprint: String,
    /// The same, without the costs and times of the results that its templates read.
    #[serde(default)]
    pub stable_fingerprint: String,
    pub start: CommitId,
    /// `None` for a command.
    pub model: Option<ModelId>,
    /// The commands that its result had to pass.
    pub verify: Vec<String>,
    /// Spending that does not count against the item's own budget: on other inputs, or in outages.
    #[serde(rename = "taken_before")]
    pub exempt: Amount,
    pub duration_ms: u64,
    /// Whether a worker has it, or had it when orch was killed.
    pub is_open: bool,
    /// How it last ended.
    pub outcome: Option<Outcome>,
    /// Its branch, and the commit at which orch left it.
    pub branch: Option<(String, CommitId)>,
    /// For a merge, its `output`.
    pub merged: Option<MergeOutput>,
    #[serde(default)]
    pub basis: Basis,
    /// What its worker is told, if the run has been revised since it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Box<Revision>>,
    /// The notes that its item has been given since it last succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Its commit before any revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<CommitId>,
    /// Whether it failed on the base before this one too.
    #[serde(default)]
    pub has_failed_before: bool,
}

/// What a session last started with, in the parts that a revision treats differently. The hashes
/// are empty for a session of an earlier release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Basis {
    pub revision: u32,
    /// Its item and the results that it reads, whatever commits they are on.
    pub inputs: String,
    /// Its prompt and its models.
    pub instructions: String,
    pub checks: String,
    pub paths: Vec<String>,
}

impl Session {
    pub(crate) fn first(
        item: &str,
        start: CommitId,
        model: Option<ModelId>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        Self {
            id: format!("{:016x}", rng.u64(..)),
            item: item.to_owned(),
            number: 1,
            fingerprint: String::new(),
            stable_fingerprint: String::new(),
            start,
            model,
            verify: Vec::new(),
            exempt: Amount::default(),
            duration_ms: 0,
            is_open: false,
            outcome: None,
            branch: None,
            merged: None,
            basis: Basis::default(),
            revision: None,
            note: None,
            origin: None,
            has_failed_before: false,
        }
    }

    /// It stays the same until its agent works again. A merge has none. Neither has a session of an
    /// earlier release, so that its merge stays as it is.
    pub(crate) fn change_id(&self) -> Option<String> {
        let outcome = self.outcome.as_ref().filter(|_| {
            self.model.is_some() && self.merged.is_none() && !self.basis.checks.is_empty()
        })?;
        Some(format!("{}-{}", self.id, outcome.conclusion.activity.turns))
    }

    pub(crate) fn has_landed(&self) -> bool {
        self.outcome.as_ref().is_some_and(|it| it.conclusion.has_landed)
    }

    /// `None` while it is open, or if it has never ended.
    pub(crate) fn status(&self) -> Option<Status> {
        self.outcome.as_ref().filter(|_| !self.is_open).map(|_| Status::after(self.failure()))
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.outcome.as_ref()?.conclusion.failure.as_ref()
    }

    /// Each session of an item has its own branch, so that a new session overwrites nothing.
    pub(crate) fn own_branch(&self, run: &str) -> String {
        let name = format!("orch/{run}/{}", branch_component(&self.item));
        if self.number == 1 { name } else { format!("{name}@{}", self.number) }
    }

    pub fn commit(&self) -> Option<&CommitId> {
        Some(&self.outcome.as_ref()?.change.as_ref()?.commit)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub item: String,
    pub session: String,
    pub reservation: Reservation,
}

#[derive(Debug)]
pub enum Change {
    Info(Box<RunInfo>),
    Item(Item),
    RemoveItem(String),
    Session(Box<Session>),
    Entry { session: String, entry: Box<Entry> },
    Reserved(RequestId, Request),
    Settled(RequestId, Charge),
}

#[derive(Debug)]
pub struct RunState {
    pub info: RunInfo,
    pub items: IndexMap<String, Item>,
    pub open_items: usize,
    /// The latest session of each item.
    pub sessions: IndexMap<String, Session>,
    pub unsettled: BTreeMap<RequestId, Request>,
    /// Covers settled requests only, as do the maps below.
    pub usage: Usage,
    usage_by_item: HashMap<String, Usage>,
    taken_with_children: HashMap<String, Amount>,
    /// A lead's session includes the spending of its children.
    taken_by_session: HashMap<String, Amount>,
    last_request: u64,
}

impl RunState {
    pub fn new(info: RunInfo) -> Self {
        Self {
            info,
            items: IndexMap::new(),
            open_items: 0,
            sessions: IndexMap::new(),
            unsettled: BTreeMap::new(),
            usage: Usage::default(),
            usage_by_item: HashMap::new(),
            taken_with_children: HashMap::new(),
            taken_by_session: HashMap::new(),
            last_request: 0,
        }
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Info(info) => self.info = (**info).clone(),
            Change::Item(item) => {
                let old = self.items.insert(item.id.clone(), item.clone());
                self.open_items += usize::from(item.is_open());
                self.open_items -= usize::from(old.is_some_and(|old| old.is_open()));
            }
            Change::RemoveItem(id) => {
                let old = self.items.swap_remove(id);
                self.open_items -= usize::from(old.is_some_and(|old| old.is_open()));
            }
            Change::Session(session) => {
                self.sessions.insert(session.item.clone(), (**session).clone());
            }
            Change::Reserved(id, request) => {
                self.last_request = self.last_request.max(id.0);
                self.unsettled.insert(*id, request.clone());
            }
            Change::Settled(id, charge) => self.settle(*id, charge),
            Change::Entry { .. } => {}
        }
    }

    fn settle(&mut self, id: RequestId, charge: &Charge) {
        let Some(Request { item, session, reservation }) = self.unsettled.remove(&id) else {
            return;
        };
        self.usage.add(&reservation, charge);
        let taken = reservation.held.settled(charge);
        let lead = self.items.get(&item).and_then(|it| it.parent.as_ref().zip(it.child.as_ref()));
        let (family, session) = lead.map_or((&item, &session), |(id, it)| (id, &it.lead_session));
        *self.taken_with_children.entry(family.clone()).or_default() += taken;
        *self.taken_by_session.entry(session.clone()).or_default() += taken;
        self.usage_by_item.entry(item).or_default().add(&reservation, charge);
    }

    pub(crate) fn next_request(&self) -> RequestId {
        RequestId(self.last_request + 1)
    }

    pub fn session_of(&self, item: &Item) -> Option<&Session> {
        self.sessions.get(&item.id).filter(|_| item.has_session)
    }

    /// Whether a merge has taken the session's commit, so that its branch is now the merge's.
    pub(crate) fn is_merged(&self, session: &Session) -> bool {
        let branch = session.branch.as_ref().filter(|_| session.merged.is_none());
        branch.is_some_and(|(name, _)| self.info.merge_branches.contains_key(name))
    }

    pub fn usage_of(&self, item: &str) -> Option<&Usage> {
        self.usage_by_item.get(item)
    }

    /// The spending of the item and its children, which share one budget.
    pub fn taken_with_children(&self, item: &str) -> Amount {
        self.taken_with_children.get(item).copied().unwrap_or_default()
    }

    pub fn taken_by_session(&self, session: &str) -> Amount {
        self.taken_by_session.get(session).copied().unwrap_or_default()
    }

    /// In workflow order, then item order, with children after their lead.
    pub fn ordered_items(&self) -> Vec<&Item> {
        let mut items: Vec<_> = self.items.values().collect();
        items.sort_by_cached_key(|item| {
            let lead = item.parent.as_ref().and_then(|id| self.items.get(id)).unwrap_or(item);
            (lead.position, &lead.id, item.id.len(), &item.id)
        });
        items
    }

    /// Oldest first.
    pub(crate) fn children_of(&self, lead: &str) -> Vec<&Item> {
        let child = |number| self.items.get(&format!("{lead}/{number}"));
        (1..).map_while(child).collect()
    }

    /// Unsettled requests may have been billed, so each is charged its whole reservation.
    pub(crate) fn lost_requests(&self) -> Vec<Change> {
        self.unsettled.keys().map(|id| Change::Settled(*id, Charge::unknown())).collect()
    }

    /// Ends every open item with `cause`.
    pub(crate) fn unfinished_items(&self, cause: &Failure) -> Vec<Change> {
        let open = self.items.values().filter(|item| item.is_open());
        open.map(|item| Change::Item(item.ended(Some(cause.clone())))).collect()
    }

    /// Prepares a live or killed run for a report. The changes are not stored.
    pub fn close_for_report(&mut self, is_live: bool) {
        let mut changes = self.lost_requests();
        if self.info.ending.is_none() && !is_live {
            let cause =
                Failure::new(FailureKind::Unfinished, "orch was killed before the run ended");
            changes.extend(self.unfinished_items(&cause));
            self.info.ending = Some(Ending { exit: Exit::Interrupted, cause: Some(cause) });
        }
        changes.iter().for_each(|change| self.apply(change));
    }

    /// Whether this invocation was limited by the run's cap, and not by its nightly one.
    pub fn is_total_cap_binding(&self) -> bool {
        let before = self.info.nights.earlier.iter().map(|it| it.spent_usd_ticks).sum();
        self.info.cap_after(before) == self.info.cap
    }

    pub fn status(&self) -> Status {
        self.info.ending.as_ref().map_or(Status::Running, |ending| ending.exit.status())
    }
}
