//! Pushes the results of a run's merges, and keeps one request for each.
//!
//! A branch on the remote moves only from a commit that orch put there: one in this run's record
//! of pushes, or the one in the marker of orch's own request.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use orch_base::git::CommitId;
use orch_core::status::Exit;
use orch_git::{Remote, Repository};

use super::forge::{Account, Forge, NewRequest, Request, State};
use super::http::{Fault, if_visible, once};
use super::marker::Section;
use super::{Job, Options, Run, show, wording};
use crate::error::{Error, OrError};
use crate::report::result_branches;
use crate::store::Store;
use crate::terminal::{self, sanitize};
use orch_protocol::assignment::Checks;
use orch_protocol::merge::MergedBranch;
use orch_protocol::transcript::Entry;

pub(super) struct Results<'a> {
    run: &'a Run,
    repository: &'a Repository,
    branches: Vec<Branch<'a>>,
}

struct Branch<'a> {
    name: &'a str,
    /// The one that was verified or its signed copy, wherever the local branch is now.
    commit: CommitId,
    title: String,
    description: String,
}

impl<'a> Results<'a> {
    pub(super) async fn of(run: &'a Run, options: &Options) -> Result<Self, Error> {
        let (state, mut branches) = (&run.state, Vec::new());
        let (id, base) = (&state.info.id, &state.info.base);
        let elsewhere = |what: &str| {
            Error::new(format!("this checkout lacks {what}"))
                .hint("publish branches where the run was made, or name that repository with -C")
        };
        let repository = run.checkout.as_ref().ok_or_else(|| elsewhere("the run's commits"))?;
        let store = run.folder.open()?;
        for (merge, output, result) in result_branches(state) {
            let (name, mut commit) = (result.branch.as_str(), result.commit.clone());
            let lacking = |_| elsewhere(&format!("{}, the result for `{name}`", commit.short()));
            repository.resolve(commit.as_str()).await.map_err(lacking)?;
            // Orch was killed before it could move the branch, or stopped on its way to a new base.
            let is_in_place =
                state.info.merge_branches.get(name).is_some_and(|(_, at)| *at == commit);
            if !is_in_place || !repository.is_ancestor(base, &commit).await? {
                return Err(Error::new(format!("the merge into `{name}` did not finish"))
                    .hint(format!("finish it with `orch resume {id}`")));
            }
            if commit == *base {
                continue;
            }
            if options.sign && !options.dry_run {
                commit = repository.signed(base, &commit, &merge.id).await.map_err(|error| {
                    Error::new(format!("cannot sign `{name}`: {error}"))
                        .hint("set git's `user.signingKey`, and `gpg.format` for an SSH key")
                })?;
            }
            let instruction = instruction(run, &store, result)?;
            let description =
                wording::description(run, (merge, output, result), &commit, instruction);
            branches.push(Branch { name, commit, title: wording::title(run, name), description });
        }
        if branches.is_empty() {
            terminal::warning(format!(
                "run {id} has no branch to publish: no `merge` changed anything"
            ));
        }
        Ok(Self { run, repository, branches })
    }

    /// Without a forge to ask, the target can only be expected.
    pub(super) async fn preview(&self, options: &Options) -> Result<(), Error> {
        let target = match (&options.target, self.repository.current_branch().await?) {
            (Some(target), _) => target.clone(),
            (None, Some(here)) => {
                format!("{here} (or the default branch, if the remote lacks that)")
            }
            (None, None) => "the default branch".to_owned(),
        };
        self.branches.iter().try_for_each(|it| {
            it.show(&format!("Would push {}, and open this request:\n", it.name), &target)
        })
    }

    /// One branch that cannot be published does not hold up the others.
    pub(super) async fn publish(&self, forge: &impl Forge, job: &Job<'_>) -> Result<Exit, Error> {
        if self.branches.is_empty() {
            return Ok(Exit::Success);
        }
        let account = forge.account().await?;
        let remote =
            Remote::new(job.target.git_url(), job.target.kind.facts().git_user, &job.token.value);
        let tips = self.repository.branches_of(&remote).await.map_err(|it| git_fault(it, job))?;
        let target = self.target(forge, job, &tips).await?;
        let record = Record(self.run.folder.pushed());
        let repository = self.repository;
        let publisher = Publisher { forge, job, repository, account, remote, tips, target, record };
        let mut exit = Exit::Success;
        let mut requests = Vec::new();
        for branch in &self.branches {
            requests.push(forge.requests_from(branch.name).await?);
        }
        let open = requests.iter().flatten().filter(|it| it.state == State::Open).count();
        let mut room = job.options.max_open.unwrap_or(usize::MAX).saturating_sub(open);
        for (branch, requests) in self.branches.iter().zip(&requests) {
            match publisher.publish(branch, requests, &mut room).await {
                Ok(news) => terminal::print(sanitize(&format!("{}: {news}", branch.name)))?,
                Err(Fault::Invalid(error)) => {
                    terminal::error(&error);
                    exit = Exit::Failed;
                }
                Err(fault) => return Err(fault.into()),
            }
        }
        Ok(exit)
    }

    /// It must hold the run's base. Otherwise a push would publish more than the run's work, such
    /// as the uncommitted files of `--dirty`.
    async fn target(
        &self,
        forge: &impl Forge,
        job: &Job<'_>,
        tips: &HashMap<String, CommitId>,
    ) -> Result<String, Error> {
        let is_result = |name: &String| self.branches.iter().any(|it| it.name == name);
        let here = job.target.branch.clone().filter(|it| tips.contains_key(it) && !is_result(it));
        let target = match job.options.target.clone().or(here) {
            Some(target) => target,
            None => forge.default_branch().await?,
        };
        let Some(tip) = tips.get(&target) else {
            return Err(Error::new(format!("{} has no branch `{target}`", job.target.project))
                .hint("name the branch that the requests go into with --target"));
        };
        let base = &self.run.state.info.base;
        if tip == base || if_visible(forge.is_ancestor(base, tip).await)? == Some(true) {
            return Ok(target);
        }
        Err(Error::new(format!(
            "the run began at {}, which is not on the remote's `{target}`, so its branches hold \
             more than its own work",
            base.short()
        ))
        .hint("push that commit first, or name a branch that has it with --target"))
    }
}

impl Branch<'_> {
    fn show(&self, opening: &str, target: &str) -> Result<(), Error> {
        show(&format!("{opening}Title: {}\nTarget: {target}", self.title), &self.description)
    }
}

/// The id of the first agent on the branch, and what it was last told to do.
fn instruction<'a>(
    run: &Run,
    store: &Store,
    branch: &'a MergedBranch,
) -> Result<Option<(&'a str, String)>, Error> {
    let is_agent = |id: &&String| run.state.items.get(*id).is_some_and(|item| item.uses_model);
    let Some((id, session)) = branch
        .merged
        .iter()
        .filter(is_agent)
        .find_map(|id| Some((id, run.state.sessions.get(id)?)))
    else {
        return Ok(None);
    };
    Ok(store.entries(&session.id)?.into_iter().rev().find_map(|entry| match entry {
        Entry::TaskPrompt(prompt) => {
            Some((id.as_str(), prompt.task.text.split(Checks::HEADING).next()?.to_owned()))
        }
        _ => None,
    }))
}

struct Publisher<'a, F> {
    forge: &'a F,
    job: &'a Job<'a>,
    repository: &'a Repository,
    account: Account,
    remote: Remote,
    tips: HashMap<String, CommitId>,
    target: String,
    record: Record,
}

impl<F: Forge> Publisher<'_, F> {
    /// Returns a description of what was done. [`Fault::Invalid`] concerns only this branch.
    /// `room` is how many more requests may be opened.
    async fn publish(
        &self,
        branch: &Branch<'_>,
        requests: &[Request],
        room: &mut usize,
    ) -> Result<String, Fault> {
        let open = requests.iter().find(|it| it.state == State::Open);
        if let (None, Some(ended)) = (open, requests.iter().find(|it| self.settles(it, branch))) {
            let state = if ended.state == State::Merged { "merged" } else { "closed" };
            return Ok(format!("{} was {state}; nothing changed", ended.url));
        }
        if open.is_none() && *room == 0 {
            return Ok("waits until another request is merged or closed (--max-open)".to_owned());
        }
        let pushed = self.push(branch, requests).await?;
        *room -= usize::from(open.is_none());
        let is_dry = self.job.options.dry_run;
        if is_dry {
            branch.show("", &self.target).map_err(Fault::Other)?;
        }
        let news = match open.map(|open| (open, self.section_of(open))) {
            None if is_dry => format!("would open a request into {}", self.target),
            None => format!("opened {}", self.open(branch).await?.url),
            Some((open, None)) => format!("{} is not orch's, and keeps its description", open.url),
            Some((open, Some(section))) => {
                let description = section.replaced_by(&branch.description);
                if wording::is_same(&open.description, &description) {
                    format!("{} is up to date", open.url)
                } else if is_dry {
                    format!("would update {}", open.url)
                } else {
                    self.forge.describe_request(open.number, &description).await?;
                    format!("updated {}", open.url)
                }
            }
        };
        Ok(format!("{pushed}{news}"))
    }

    fn section_of<'r>(&self, request: &'r Request) -> Option<Section<'r>> {
        Section::find(&request.description).filter(|_| request.author == Some(self.account))
    }

    /// Whether `ended` already had this commit, or came from this run and was closed unmerged.
    fn settles(&self, ended: &Request, branch: &Branch<'_>) -> bool {
        self.section_of(ended).is_some_and(|section| {
            section.commit == branch.commit.as_str()
                || ended.state == State::Closed && section.run == self.job.run.state.info.id
        })
    }

    async fn push(&self, branch: &Branch<'_>, requests: &[Request]) -> Result<&'static str, Fault> {
        let (name, tip) = (branch.name, self.tips.get(branch.name));
        if tip == Some(&branch.commit) {
            return Ok("");
        }
        if let Some(tip) = tip {
            let mut marked = requests.iter().filter_map(|it| self.section_of(it));
            let is_own = marked.any(|section| section.commit == tip.as_str())
                || self.record.has(name, tip).map_err(Fault::Other)?;
            if !is_own || name == self.target {
                let cause = format!(
                    "`{name}` was not pushed: on the remote it is at {}, where orch did not put it",
                    tip.short()
                );
                let hint = "merge the two by hand, or delete the remote's branch and publish again";
                return Err(Fault::Invalid(Error::new(cause).hint(hint)));
            }
        }
        if self.job.options.dry_run {
            return Ok("would push; ");
        }
        self.record.add(name, &branch.commit).map_err(Fault::Other)?;
        let commits = [&self.job.run.state.info.base, &branch.commit];
        let Err(error) = self.repository.push(&self.remote, name, commits, tip).await else {
            return Ok("pushed; ");
        };
        // The connection may have been cut after the remote took it.
        match self.repository.branches_of(&self.remote).await {
            Ok(tips) if tips.get(name) == Some(&branch.commit) => Ok("pushed; "),
            _ => Err(git_fault(error, self.job)),
        }
    }

    async fn open(&self, branch: &Branch<'_>) -> Result<Request, Fault> {
        let Branch { name, title, description, .. } = branch;
        let new = NewRequest { branch: name, target: &self.target, title, description };
        let find = async || {
            let requests = self.forge.requests_from(name).await?;
            Ok(requests.into_iter().find(|it| it.state == State::Open))
        };
        match once(async || self.forge.open_request(&new).await, &find).await {
            // The forges refuse a second one, if another job or an earlier try was first.
            Err(Fault::Invalid(error)) => find().await?.ok_or(Fault::Invalid(error)),
            opened => opened,
        }
    }
}

fn git_fault(error: orch_git::Error, job: &Job<'_>) -> Fault {
    let said = Error::new(job.run.masker.mask(&error.to_string()));
    match error.is_denial() {
        true => Fault::Hidden(said.hint(job.target.kind.facts().rights)),
        false => Fault::Invalid(said),
    }
}

/// A log of the run's pushes, written before each: a push may succeed and its request never open.
struct Record(PathBuf);

impl Record {
    fn has(&self, branch: &str, commit: &CommitId) -> Result<bool, Error> {
        let text = match std::fs::read_to_string(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            text => text.or_error(|| format!("cannot read {}", self.0.display()))?,
        };
        Ok(text.lines().any(|line| line.split_once(' ') == Some((commit.as_str(), branch))))
    }

    fn add(&self, branch: &str, commit: &CommitId) -> Result<(), Error> {
        let append = || {
            let mut file = File::options().create(true).append(true).open(&self.0)?;
            file.write_all(format!("{commit} {branch}\n").as_bytes())?;
            file.sync_data()
        };
        append().or_error(|| format!("cannot write {}", self.0.display()))
    }
}
