//! Decides whether an unblocked item is skipped, reuses an earlier result, or has to run.

use std::collections::HashMap;

use orch_agents::engine::EngineLadder;
use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_protocol::merge::Group;
use orch_workflows::{Kind, Rendered, Scope};
use serde_json::{Value, json};

use crate::budget::{Amount, Candidate, first_guess};
use crate::effect::{Diffs, PathGroups, Reader};
use crate::merge::{self, Planned};
use crate::run::{Mode, Run, skipped_by_if, template_failure};
use crate::scheduler::ItemKey;
use crate::scope;
use crate::start::start_of_item;
use crate::state::{Change, Item, Session};
use crate::status::Status;

pub(crate) enum Resolution {
    /// An effect has been scheduled, and its result is needed first.
    Pending,
    /// An earlier invocation's result is reused, with its failure if it had one.
    Replay(Option<Failure>),
    Work(Box<Queued>),
}

/// An item that waits to start. Its prompt is rendered again then, so that a long queue does not
/// hold every prompt.
pub(crate) struct Queued {
    pub(crate) scope: Scope,
    pub(crate) start: CommitId,
    pub(crate) fingerprint: String,
    pub(crate) stable_fingerprint: String,
    /// The session whose conversation it copies.
    pub(crate) fork: Option<String>,
    /// What it merges.
    pub(crate) groups: Vec<Group>,
    /// Whether it resumes its latest session.
    pub(crate) continues: bool,
    /// `None` for work that may cost nothing, which admission control never holds back.
    pub(crate) candidate: Option<Candidate>,
}

/// What can be reused of a session from an earlier invocation.
enum Reuse {
    Result(Option<Failure>),
    Conversation,
    Nothing,
}

#[derive(Default)]
pub(crate) struct Resolver {
    /// The scopes of the merges that wait for the groups of their paths.
    grouping: HashMap<ItemKey, Scope>,
    /// By task, how many items have been let into the sample.
    sampled: HashMap<usize, usize>,
    /// How many items wait for the diffs that their templates name.
    pub(crate) reading_diffs: usize,
}

impl Resolver {
    pub(crate) fn begin(&mut self, run: &mut Run, key: ItemKey) -> Result<Resolution, Failure> {
        let Some(effect) = scope::diffs_needed(run, Reader::Item(key)) else {
            return self.on_diffs(run, key, Ok(Diffs::new()));
        };
        run.journal.schedule(effect);
        self.reading_diffs += 1;
        Ok(Resolution::Pending)
    }

    pub(crate) fn on_diffs(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        diffs: Result<Diffs, Failure>,
    ) -> Result<Resolution, Failure> {
        let scope = scope::of_item(run, key, &diffs?);
        self.resolve(run, key, scope, None)
    }

    pub(crate) fn on_groups(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        names: Result<PathGroups, Failure>,
    ) -> Result<Resolution, Failure> {
        let Some(scope) = self.grouping.remove(&key) else { return Ok(Resolution::Pending) };
        self.resolve(run, key, scope, Some(&names?))
    }

    fn resolve(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        scope: Scope,
        names: Option<&PathGroups>,
    ) -> Result<Resolution, Failure> {
        let inputs = self.inputs(run, key, scope, names);
        let Some(queued) = inputs.inspect_err(|_| link_session(run, key, false))? else {
            return Ok(Resolution::Pending);
        };
        let latest = run.state().sessions.get(&run.item(key).id);
        let spent = latest.map(|it| run.state().taken_by_session(&it.id)).unwrap_or_default();
        let reuse = latest.and_then(|session| reusable(run.mode, session, &queued));
        link_session(run, key, reuse.is_some());
        run.lineage.begin(key, queued.start.clone());
        let queued = match reuse {
            Some(Reuse::Result(failure)) => return Ok(Resolution::Replay(failure)),
            Some(Reuse::Conversation) => {
                let candidate = queued.candidate.map(|it| Candidate { spent, ..it });
                Queued { continues: true, candidate, ..queued }
            }
            Some(Reuse::Nothing) | None => queued,
        };
        self.take_place_in_sample(run, key.task)?;
        Ok(Resolution::Work(Box::new(queued)))
    }

    /// `None` for a merge that has to wait for the groups of its paths.
    fn inputs(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        scope: Scope,
        names: Option<&PathGroups>,
    ) -> Result<Option<Queued>, Failure> {
        let task = run.task(key.task);
        if !task.is_wanted(&scope).map_err(template_failure)? {
            return Err(skipped_by_if());
        }
        let rendered = task.render(&run.plan, &scope).map_err(template_failure)?;
        let fork = rendered.fork.as_deref().map(|name| fork_of(run, key, name)).transpose()?;
        let from = rendered.from.as_deref().or(fork.map(|session| session.item.as_str()));
        let (start, groups) = match task.kind {
            Kind::Merge { .. } => match merge::plan(run, key, &rendered, names)? {
                Planned::Ready(start, groups) => (start, groups),
                Planned::Needs(effect) => {
                    self.grouping.insert(key, scope);
                    run.journal.schedule(*effect);
                    return Ok(None);
                }
            },
            _ => (start_of_item(run, key, from)?, Vec::new()),
        };
        let fork = fork.map(|session| session.id.clone());
        let prompt_bytes = rendered.text.len() as u64;
        let model = rendered.model.as_ref().filter(|_| matches!(task.kind, Kind::Prompt { .. }));
        let candidate = model.map(|model| Candidate {
            guess: first_guess(model, prompt_bytes),
            cap: rendered.budget,
            spent: Amount::default(),
            prompt_bytes,
        });
        let Rendered { text, model, ladder, env, verify, paths, .. } = &rendered;
        let models = model.iter().chain(ladder).map(|model| model.id.to_string());
        let engines = task.engines().flat_map(EngineLadder::names).map(str::to_owned);
        let models: Vec<_> = models.chain(engines).collect();
        let fingerprint = hash(&json!([start, fork, groups, models, text, env, verify, paths]));
        let read =
            [&run.expanded[&key.task].scope_hash, &scope::stable_hash(run, Reader::Item(key))];
        let stable_fingerprint =
            hash(&json!([start, fork, groups, models, run.item(key).value, read]));
        Ok(Some(Queued {
            scope,
            start,
            fingerprint,
            stable_fingerprint,
            fork,
            groups,
            continues: false,
            candidate,
        }))
    }

    /// Items with an upstream item are sampled along with it, so they are not counted.
    fn take_place_in_sample(&mut self, run: &Run, task: usize) -> Result<(), Failure> {
        let Mode::Fresh { sample: Some(size) } = run.mode else { return Ok(()) };
        if run.task(task).fan_out.is_none() || run.upstream_of(task).is_some() {
            return Ok(());
        }
        let sampled = self.sampled.entry(task).or_default();
        if *sampled == size {
            let message = format!("it is not among the {size} of --sample; `orch resume` runs it");
            return Err(Failure::new(FailureKind::Sample, message));
        }
        *sampled += 1;
        Ok(())
    }
}

fn hash(inputs: &Value) -> String {
    blake3::hash(inputs.to_string().as_bytes()).to_string()
}

/// Records whether the item's latest session was for its current inputs.
fn link_session(run: &mut Run, key: ItemKey, has_session: bool) {
    if run.item(key).has_session != has_session {
        run.journal.push(Change::Item(Item { has_session, ..run.item(key).clone() }));
    }
}

/// The session to fork. The name of the upstream task means this item's upstream item.
fn fork_of<'a>(run: &'a Run, key: ItemKey, name: &str) -> Result<&'a Session, Failure> {
    let upstream = run.upstream_of(key.task).filter(|source| run.task(*source).name == name);
    let source = upstream.map(|task| ItemKey { task, ..key }).or_else(|| run.key_of(name));
    let obstacle = |source| run.scheduler.obstacle_in_item(key.task, source, &format!("`{name}`"));
    if let Some(failure) = source.and_then(obstacle) {
        return Err(failure);
    }
    let item = source.map(|source| run.item(source)).filter(|item| item.uses_model);
    item.and_then(|item| run.state().session_of(item)).ok_or_else(|| {
        let message =
            format!("`fork` names `{name}`, which has no conversation; name one item that ran");
        Failure::new(FailureKind::NoStartingCommit, message)
    })
}

/// `None` if the session was for other inputs.
fn reusable(mode: Mode, session: &Session, queued: &Queued) -> Option<Reuse> {
    use FailureKind::{Engine, Provider, Setup, Timeout, Workspace};
    if session.fingerprint != queued.fingerprint
        && session.stable_fingerprint != queued.stable_fingerprint
    {
        // A merge whose sources changed can still reuse its conflict resolutions and checks.
        let is_same_merge = !queued.groups.is_empty() && session.start == queued.start;
        return is_same_merge.then_some(Reuse::Conversation);
    }
    if session.is_open || session.outcome.is_none() {
        return Some(Reuse::Conversation);
    }
    let Some(failure) = session.failure() else { return Some(Reuse::Result(None)) };
    Some(match failure.kind {
        kind if Status::of(kind) != Status::Failed => Reuse::Conversation,
        _ if mode != (Mode::Resume { retry_failed: true }) => Reuse::Result(Some(failure.clone())),
        // The conversation did not cause the failure, and it is paid for.
        Engine | Provider | Setup | Timeout | Workspace if session.model.is_some() => {
            Reuse::Conversation
        }
        _ => Reuse::Nothing,
    })
}
