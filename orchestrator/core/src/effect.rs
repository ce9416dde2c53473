//! The effects and inputs that pass between the coordinator and its event loop.

use std::collections::HashMap;

use orch_agents::failure::Failure;
use orch_agents::model::Model;
use orch_agents::permission::Permissions;
use orch_agents::settings::GroupBy;
use orch_base::git::{self, CommitId};
use orch_protocol::assignment::Assignment;
use orch_protocol::link::{
    Caller, ChildReport, Delegate, Grant, Receipt, Record, RequestId, Reserve,
};
use orch_protocol::merge::Source;
use orch_protocol::outcome::Outcome;
use orch_workflows::FileQuery;
use serde_json::Value;

use crate::event::RunEvent;
use crate::scheduler::ItemKey;
use crate::state::{Change, LeftOut};
use crate::status::{Status, StopSignal};

/// An action for the event loop. If it has a result, its comment names the input that carries it.
#[derive(Debug)]
pub enum Effect {
    /// Stores the batch in one transaction, after any that failed before: [`Input::Written`].
    Write(Batch),
    Answer(CallId, Answer),
    /// Runs an item on a worker: [`Input::Finished`].
    Execute(Box<Job>),
    /// Tells the job of this item to save its work and end.
    Cancel(String),
    /// Cancels every job, query and hook. Branches still move.
    CancelAll,
    /// Aborts whatever is still running, without letting it save its work.
    AbortAll,
    /// Reads the diff of each item, without what `permissions` hide: [`Input::Diffs`].
    ReadDiffs {
        reader: Reader,
        changes: Vec<ItemChange>,
        permissions: Permissions,
    },
    /// Lists the items of a fan-out over files: [`Input::Files`].
    ListFiles {
        task: usize,
        commit: CommitId,
        query: FileQuery,
        permissions: Permissions,
    },
    /// Finds the folder, package or owner of each path: [`Input::Groups`].
    GroupPaths {
        merge: ItemKey,
        commit: CommitId,
        by: GroupBy,
        paths: Vec<String>,
    },
    /// Applies the changes of an item's dependencies to `start`: [`Input::Combined`].
    Combine {
        item: ItemKey,
        start: CommitId,
        parts: Vec<Source>,
        /// The session whose snapshots keep the result from gc.
        session_id: String,
    },
    /// [`Input::BranchesUpdated`].
    UpdateBranches(BranchUpdate),
    /// Moves a merge's branches and, if there is just one, lists its changes: [`Input::Landed`].
    Land {
        merge: ItemKey,
        start: CommitId,
        moves: Vec<BranchMove>,
    },
    /// [`Input::HooksRan`].
    RunHooks(RunHook),
    /// Has `model` update the repository's memory, calling as `caller`: [`Input::MemoryUpdated`].
    UpdateMemory {
        caller: Caller,
        model: Model,
        finished: Vec<FinishedItem>,
    },
    /// Trims the cache and deletes the snapshots of these sessions: [`Input::CleanedUp`].
    CleanUp {
        sessions: Vec<String>,
    },
    /// The last effect of an invocation.
    Exit,
}

/// An event for the coordinator to handle.
#[derive(Debug)]
pub enum Input {
    Call(CallId, Caller, Message),
    /// The caller no longer waits for an answer.
    Withdrawn(CallId),
    /// The caller was gone when its grant arrived, so the request was never sent.
    Unsent(RequestId),
    Written(Written),
    /// The job of this item has ended.
    Finished(String, Box<Outcome>),
    Diffs(Reader, Result<Diffs, Failure>),
    Files(usize, Result<FanOutItems, Failure>),
    Groups(ItemKey, Result<PathGroups, Failure>),
    Combined(ItemKey, Result<CommitId, Failure>),
    BranchesUpdated {
        reason: BranchReason,
        moved: Vec<Moved>,
        delete_errors: Vec<String>,
    },
    Landed(ItemKey, Result<Landed, String>),
    /// Holds the reason if a hook blocked the run.
    HooksRan(Option<String>),
    MemoryUpdated,
    CleanedUp,
    Signal(StopSignal),
    /// `orch cancel`, for a task, an item or else the whole run.
    CancelRequest(Option<String>),
    /// An error in the event loop, which stops the run.
    Fault(Failure),
    Warning(String),
}

#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub events: Vec<RunEvent>,
}

#[derive(Clone, Debug)]
pub enum Written {
    Stored,
    /// The first write failed, and the batch was stored only after freeing the reserved disk space.
    StoredInReserve(Failure),
    Failed(Failure),
}

/// Pairs a task's message with its answer. Later calls have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

#[derive(Clone, Debug)]
pub enum Message {
    Reserve(Reserve),
    Record(Record),
    Delegate(Delegate),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Grant(Grant),
    Receipt(Receipt),
    /// An error is a message for the lead's model.
    Children(Result<Vec<ChildReport>, String>),
    Refusal(Failure),
}

#[derive(Debug)]
pub struct Job {
    pub caller: Caller,
    /// The loop adds the stored entries of its `fork`, and of its session if it `continues`.
    pub assignment: Assignment,
    pub continues: bool,
    /// Whether cached results may be offered to it.
    pub reads_cache: bool,
}

/// The task or item whose templates read the results of earlier items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Task(usize),
    Item(ItemKey),
}

#[derive(Debug)]
pub struct ItemChange {
    pub item: String,
    pub start: CommitId,
    pub change: git::Change,
}

/// By item id.
pub type Diffs = HashMap<String, String>;

/// The name of each path's group.
pub type PathGroups = HashMap<String, String>;

#[derive(Debug, Default)]
pub struct FanOutItems {
    pub values: Vec<Value>,
    /// The merge base, with `changed_since`.
    pub diff_base: Option<CommitId>,
    /// Of the commits since the merge base.
    pub messages: Vec<String>,
    /// For `--sample`, the bytes of each item's files.
    pub sizes: Vec<u64>,
    /// The changed files that are in no item.
    pub left_out: Vec<LeftOut>,
    /// Such as a manifest that could not be read.
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct BranchUpdate {
    pub reason: BranchReason,
    pub moves: Vec<BranchMove>,
    /// Each is deleted only if it is still at this commit.
    pub deletions: Vec<(String, CommitId)>,
}

/// Why branches are updated, which decides what continues afterwards.
#[derive(Clone, Debug)]
pub enum BranchReason {
    /// A crash may have come between storing a result and moving its branch.
    Startup,
    Item(String),
    Merge(ItemKey),
}

/// Moves `branch` only if it is still where orch left it. Otherwise it creates `fallback`.
#[derive(Clone, Debug)]
pub struct BranchMove {
    pub item: String,
    pub branch: String,
    pub left_at: Option<CommitId>,
    pub commit: CommitId,
    pub fallback: String,
}

#[derive(Debug)]
pub struct Moved {
    pub asked: BranchMove,
    pub result: MoveResult,
}

#[derive(Debug)]
pub enum MoveResult {
    Done,
    /// The commit is on the fallback branch, for this reason.
    Displaced(String),
    Failed(String),
}

#[derive(Debug)]
pub struct Landed {
    pub moved: Vec<Moved>,
    pub files: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum RunHook {
    Start { is_resume: bool },
    End(Status),
}

/// An agent's item that succeeded.
#[derive(Debug)]
pub struct FinishedItem {
    pub id: String,
    pub session_id: String,
    pub summary: String,
}
