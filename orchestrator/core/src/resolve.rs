//! Decides whether an unblocked item is skipped, reuses an earlier result, or has to run.

use std::collections::HashMap;

use orch_agents::engine::EngineLadder;
use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_protocol::merge::Group;
use orch_protocol::revision::Revision;
use orch_workflows::{FanOut, Kind, Rendered, Scope};
use serde_json::{Value, json};

use crate::budget::{Amount, Candidate, first_guess};
use crate::effect::{Diffs, PathGroups, Reader};
use crate::merge::{self, Planned};
use crate::reuse::{self, Inputs, Reuse};
use crate::run::{Mode, Run, skipped_by_if, template_failure};
use crate::scheduler::ItemKey;
use crate::start::{start_of_item, start_of_task};
use crate::state::{Basis, Change, Item, Session};
use crate::{dependencies, scope};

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
    pub(crate) inputs: Inputs,
    /// The session whose conversation it copies.
    pub(crate) fork: Option<String>,
    /// What it merges.
    pub(crate) groups: Vec<Group>,
    /// Whether it resumes its latest session.
    pub(crate) continues: bool,
    /// What a revision of the run asks of it, if that is new.
    pub(crate) revision: Option<Box<Revision>>,
    /// What every fresh conversation is told, until the item has succeeded.
    pub(crate) note: Option<String>,
    /// `None` for work that may cost nothing, which admission control never holds back.
    pub(crate) candidate: Option<Candidate>,
}

#[derive(Default)]
pub(crate) struct Resolver {
    /// The scopes of the items that wait for the groups of their paths, or for their start.
    waiting: HashMap<ItemKey, Scope>,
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
        let Some(scope) = self.waiting.remove(&key) else { return Ok(Resolution::Pending) };
        self.resolve(run, key, scope, Some(&names?))
    }

    pub(crate) fn on_combined(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        commit: Result<CommitId, Failure>,
    ) -> Result<Resolution, Failure> {
        let Some(scope) = self.waiting.remove(&key) else { return Ok(Resolution::Pending) };
        let parts = dependencies::changes(run, key).into_iter().map(|it| it.commit).collect();
        run.lineage.add_combination(commit?, start_of_task(run, key.task)?, parts);
        self.resolve(run, key, scope, None)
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
        let (task, item) = (run.task(key.task), run.item(key));
        let retry_failed = run.mode == Mode::Resume { retry_failed: true };
        let reuse =
            latest.and_then(|it| reuse::decide(task, item, it, &queued.inputs, retry_failed));
        let (afresh, is_asked_for) =
            (reuse::afresh(item, latest, &queued.inputs), item.redo.is_some());
        let queued = Queued { note: reuse::note(item, latest), ..queued };
        link_session(run, key, reuse.is_some());
        run.lineage.begin(key, queued.inputs.start.clone());
        let candidate = queued.candidate.map(|it| Candidate { spent, ..it });
        let queued = match reuse {
            Some(Reuse::Result(failure)) => {
                *self.sampled.entry(key.task).or_default() += 1;
                return Ok(Resolution::Replay(failure));
            }
            Some(Reuse::Conversation) => Queued { continues: true, candidate, ..queued },
            Some(Reuse::Revised(revision)) => {
                let candidate = match (&revision.result, &revision.redo) {
                    (Some(_), _) => None,
                    (None, Some(_)) => queued.candidate,
                    (None, None) => candidate,
                };
                Queued { continues: true, candidate, revision: Some(revision), ..queued }
            }
            Some(Reuse::Nothing) | None => Queued { revision: afresh, ..queued },
        };
        self.take_place_in_sample(run, key, is_asked_for || queued.continues)?;
        Ok(Resolution::Work(Box::new(queued)))
    }

    /// `None` for an item that has to wait for an effect.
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
        let planned = match task.kind {
            Kind::Merge { .. } => merge::plan(run, key, &rendered, names)?,
            _ => match dependencies::start_with(run, key, start_of_item(run, key, from)?) {
                Ok(start) => Planned::Ready(start, Vec::new()),
                Err(effect) => Planned::Needs(effect),
            },
        };
        let (start, groups) = match planned {
            Planned::Ready(start, groups) => (start, groups),
            Planned::Needs(effect) => {
                self.waiting.insert(key, scope);
                run.journal.schedule(*effect);
                return Ok(None);
            }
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
        let item = run.item(key);
        let mut value = item.value.clone().unwrap_or_default();
        if matches!(task.fan_out, Some(FanOut::Files(_) | FanOut::Task(_)))
            && value["files"].is_array()
        {
            // Its files are compared one by one, and the rest follows from the base.
            value = value["path"].take();
        }
        let content =
            [&run.expanded[&key.task].content_hash, &scope::content_hash(run, Reader::Item(key))];
        let setup = run
            .plan
            .workspace()
            .setup
            .as_ref()
            .filter(|_| item.may_edit || !item.uses_model || task.verifies());
        let limits =
            (task.protects_tests, task.verify_timeout, &task.sandbox, &rendered.verify_each);
        let short = |inputs: Value| hash(&inputs)[..16].to_owned();
        let basis = Basis {
            revision: run.state().info.revision.number,
            inputs: short(json!([value, content, item.may_edit])),
            instructions: short(json!([models, text])),
            checks: short(json!([verify, paths, env, setup, limits])),
            paths: item.paths(),
        };
        let inputs = Inputs {
            start,
            fingerprint,
            stable_fingerprint,
            basis,
            has_sources: !groups.is_empty(),
        };
        Ok(Some(Queued {
            scope,
            inputs,
            fork,
            groups,
            continues: false,
            revision: None,
            note: None,
            candidate,
        }))
    }

    /// Items with an upstream item are sampled along with it, so they are not counted.
    fn take_place_in_sample(
        &mut self,
        run: &Run,
        key: ItemKey,
        is_exempt: bool,
    ) -> Result<(), Failure> {
        let Some(size) = run.state().info.sample else { return Ok(()) };
        if run.task(key.task).fan_out.is_none() || run.upstream_of(key.task).is_some() {
            return Ok(());
        }
        let (sampled, chosen) =
            (self.sampled.entry(key.task).or_default(), &run.expanded[&key.task].sample);
        if !is_exempt && !chosen.as_ref().map_or(*sampled < size, |it| it.contains(&key.index)) {
            let message = format!("it was left out by --sample {size}; `orch resume` runs it");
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
