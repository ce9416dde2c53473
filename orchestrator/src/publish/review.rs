//! Findings on a request: inline where its diff has their lines, and all of them in one summary.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU64;
use std::time::Duration;

use orch_base::diff::Side;
use orch_base::git::CommitId;
use orch_base::text::{decode, plural};
use orch_core::review::Review;
use orch_core::threads::Threads;
use orch_git::Repository;
use orch_git::history::Patch;

use super::diff::FileDiff;
use super::forge::{Account, Comment, Forge, Inline, Revision, State, Thread};
use super::http::{Fault, if_visible, once};
use super::placement::Placement;
use super::target::ForgeTarget;
use super::{Job, Options, Run, marker, show, threads, wording};
use crate::error::Error;
use crate::report::Digest;
use crate::terminal::{self, sanitize};

/// How often to read a request that keeps changing, or has no diff yet.
const READINGS: u64 = 5;

/// The largest diff of one file that a preview places comments in.
const PREVIEWED_BYTES: usize = 1 << 20;

/// Shows what would be posted to a request with no comments yet, whose diff is the run's own.
pub(super) async fn preview(run: &Run, options: &Options) -> Result<(), Error> {
    let (digest, diff) = (Digest::of(&run.state, &run.masker), local_diff(run).await?);
    let fence = |_: &_| Some("suggestion".to_owned());
    let placement = Placement { run: &digest, diff: &diff, most: options.max_comments, fence };
    let comments = placement.of(digest.review.open.iter(), async |_| Ok(None)).await?;
    comments.iter().try_for_each(|(_, comment)| show_comment(comment))?;
    let posted = comments.iter().map(|(fingerprint, _)| (*fingerprint).to_owned()).collect();
    show("The summary would be:", &wording::summary(run, &digest, &posted, None))
}

async fn local_diff(run: &Run) -> Result<Vec<FileDiff>, Error> {
    let info = &run.state.info;
    let Some((checkout, base)) = run.local().await.zip(info.diff_bases.values().next()) else {
        terminal::warning(
            "the run has no diff in this checkout, so all findings are in the summary",
        );
        return Ok(Vec::new());
    };
    let changes = checkout.file_changes(&base.commit, &info.base, PREVIEWED_BYTES).await?;
    let files = changes.into_iter().filter_map(|it| match &it.patch {
        Patch::Text(patch) => Some(FileDiff::parse(it.path, it.moved_from, patch)),
        Patch::TooLarge { .. } => None,
    });
    Ok(files.collect())
}

fn show_comment(Inline { spot, body }: &Inline) -> Result<(), Error> {
    let side = if spot.side == Side::Old { " (removed)" } else { "" };
    show(&format!("Would comment on {}:{}{side}:", spot.path, spot.first), body)
}

pub(super) async fn publish<F: Forge>(forge: &F, job: &Job<'_>) -> Result<(), Error> {
    let Job { run, options, .. } = job;
    let number = request_number(forge, options.pr, job.target).await?;
    let account = forge.account().await?;
    let has_findings = !Review::after(&run.state, &Threads::default()).open.is_empty();
    let (at, diff) = read_request(forge, number, has_findings).await?;
    let (base, name) = (&run.state.info.base, &run.state.info.name);
    let key = options.key.as_ref().unwrap_or(name);
    let publisher = Publisher { forge, job, account, at, base, local: run.local().await, key };

    let is_current = publisher.is_current().await?;
    let url = sanitize(&publisher.at.url);
    if !is_current && publisher.is_superseded().await? {
        return terminal::print(format!(
            "{url} has a summary of its head, which this run did not see; nothing changed."
        ));
    }
    // The forge may know more than the run did, such as a dismissal since.
    let own = threads::own(forge, number, account).await?;
    let earlier = threads::read(forge, &publisher.at, account, &own, Some(key)).await?;
    let review = Review::after(&run.state, &earlier.of_workflow(&run.masker.mask(name)));
    let digest = Digest::with_review(&run.state, review, &run.masker);
    let open = &digest.review.open;

    let mut posted: HashSet<_> = own.keys().cloned().collect();
    let count =
        |posted: &HashSet<_>| open.iter().filter(|it| posted.contains(&it.fingerprint)).count();
    // Those count against the limit, so that publishing again adds none.
    let already = count(&posted);
    let most = options.max_comments.saturating_sub(already);
    let placement = Placement { run: &digest, diff: &diff, most, fence: F::suggestion_fence };
    let unposted = open.iter().filter(|it| !own.contains_key(&it.fingerprint));
    let new = placement.of(unposted, async |path| publisher.text_seen(path).await).await?;

    // Post the summary first, since a rate limit that the comments hit would block it too.
    let first = match new.is_empty() || options.dry_run {
        true => None,
        false => Some(publisher.summarize(&digest, &posted, is_current).await?),
    };
    let commented = match publisher.comment(&new, &mut posted).await {
        Err(Fault::Limited(error)) => return Err(error),
        commented => commented,
    };
    let summarized = publisher.summarize(&digest, &posted, is_current).await;
    commented?;
    let summarized = first.unwrap_or(summarized?);
    let fixed = publisher.close_fixed(&digest, &own).await?;
    terminal::print(format!(
        "{}{url}: {}, {already} already there, {} in the summary only{fixed}; summary {summarized}.",
        if options.dry_run { "Dry run of " } else { "" },
        plural(count(&posted) - already, "new comment"),
        open.len() - count(&posted),
    ))
}

pub(super) async fn request_number(
    forge: &impl Forge,
    given: Option<NonZeroU64>,
    target: &ForgeTarget,
) -> Result<u64, Error> {
    if let Some(number) = given.map(u64::from).or(target.request) {
        return Ok(number);
    }
    let (request, hint) = (target.kind.facts().request, "name one with --pr N");
    let Some(branch) = &target.branch else {
        return Err(Error::new(format!("this job or checkout belongs to no {request}")).hint(hint));
    };
    let mut open = forge.requests_from(branch).await?;
    open.retain(|request| request.state == State::Open);
    match &open[..] {
        [only] => Ok(only.number),
        _ => {
            let count = plural(open.len(), &format!("open {request}"));
            Err(Error::new(format!("branch `{branch}` has {count}")).hint(hint))
        }
    }
}

/// A revision and the diff that belongs to it.
pub(super) async fn read_request(
    forge: &impl Forge,
    number: u64,
    needs_diff: bool,
) -> Result<(Revision, Vec<FileDiff>), Error> {
    for reading in 0..READINGS {
        tokio::time::sleep(Duration::from_secs(reading)).await;
        let Some(revision) = forge.revision(number).await? else { continue };
        if !needs_diff {
            return Ok((revision, Vec::new()));
        }
        let diff = forge.diff(number).await?;
        if forge.revision(number).await?.as_ref() == Some(&revision) {
            return Ok((revision, diff));
        }
    }
    Err(Error::new(format!("the diff of request {number} is not ready, or keeps changing"))
        .hint("publish again in a moment"))
}

struct Publisher<'a, F> {
    forge: &'a F,
    job: &'a Job<'a>,
    account: Account,
    at: Revision,
    /// The commit that the run saw.
    base: &'a CommitId,
    /// A checkout that has it. Without one, the forge is asked about it.
    local: Option<&'a Repository>,
    key: &'a str,
}

impl<F: Forge> Publisher<'_, F> {
    /// Whether the run saw the head, or a trial merge of it such as CI checks out.
    async fn is_current(&self) -> Result<bool, Error> {
        if *self.base == self.at.head {
            return Ok(true);
        }
        let parents = match self.local {
            Some(local) => local.parents(self.base).await?,
            None => if_visible(self.forge.parents(self.base).await)?.unwrap_or_default(),
        };
        Ok(parents.get(1) == Some(&self.at.head))
    }

    /// Whether a summary of the head is already posted. CI jobs can end out of order.
    async fn is_superseded(&self) -> Result<bool, Fault> {
        let head = Some(self.at.head.as_str());
        Ok(self.summaries().await?.iter().any(|it| self.summarized_in(it) == head))
    }

    fn summarized_in<'c>(&self, comment: &'c Comment) -> Option<&'c str> {
        marker::summarized_in(comment.text_by(self.account)?, self.key)
    }

    async fn summaries(&self) -> Result<Vec<Comment>, Fault> {
        let mut comments = self.forge.comments(self.at.number).await?;
        comments.retain(|comment| self.summarized_in(comment).is_some());
        Ok(comments)
    }

    /// `None` if the run saw the request's head.
    async fn text_seen(&self, path: &str) -> Result<Option<String>, Error> {
        if *self.base == self.at.head {
            return Ok(None);
        }
        let bytes = match self.local {
            Some(local) => local.read_files(self.base, [path]).await?.pop().flatten(),
            None => if_visible(self.forge.file(self.base, path).await)?,
        };
        if bytes.is_none() {
            let base = self.base.short();
            terminal::warning(format!(
                "cannot read {path} at {base}; its findings go to the summary"
            ));
        }
        Ok(Some(decode(&bytes.unwrap_or_default()).text.into_owned()))
    }

    /// Posts the comments, and adds those that the forge accepts to `posted`.
    async fn comment(
        &self,
        new: &[(&str, Inline)],
        posted: &mut HashSet<String>,
    ) -> Result<(), Fault> {
        for batch in new.chunks(F::COMMENTS_AT_ONCE) {
            let (fingerprints, comments): (Vec<_>, Vec<_>) =
                batch.iter().map(|(fingerprint, it)| ((*fingerprint).to_owned(), it)).unzip();
            if self.job.options.dry_run {
                comments.into_iter().try_for_each(show_comment).map_err(Fault::Other)?;
                posted.extend(fingerprints);
                continue;
            }
            let heading = wording::review_heading(self.job.run, batch.len());
            let post = async || self.forge.review(&self.at, &heading, &comments).await;
            let find = async || {
                let own = threads::own(self.forge, self.at.number, self.account).await?;
                Ok(own.contains_key(&fingerprints[0]).then_some(()))
            };
            match once(post, find).await {
                Ok(()) => posted.extend(fingerprints),
                Err(Fault::Invalid(error)) => {
                    let count = plural(batch.len(), "finding");
                    terminal::warning(format!("{count} will be in the summary only: {error}"));
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Resolves the threads of fixed findings, and says so in their comments, which takes fewer
    /// rights. Returns words for the closing line.
    async fn close_fixed(
        &self,
        run: &Digest,
        own: &HashMap<String, Thread>,
    ) -> Result<String, Fault> {
        let fixed = run.review.fixed.iter().filter_map(|it| own.get_key_value(&it.fingerprint));
        let (fixed, number, mut may_resolve) = (Vec::from_iter(fixed), self.at.number, true);
        for (fingerprint, thread) in fixed.iter().filter(|_| !self.job.options.dry_run) {
            if may_resolve && !thread.is_resolved {
                may_resolve = if_visible(self.forge.resolve(number, thread).await)?.is_some();
            }
            let said = thread.first.body.as_deref().unwrap_or_default();
            let body = wording::fixed(fingerprint, said, self.base);
            self.forge.edit_inline(number, thread.first.id, &body).await?;
        }
        Ok(match (fixed.len(), may_resolve) {
            (0, _) => String::new(),
            (count, true) => format!(", {count} resolved as fixed"),
            (count, false) => {
                format!(", {count} marked as fixed (this token or server cannot resolve threads)")
            }
        })
    }

    /// Posts the summary. Returns "added", "updated" or "unchanged".
    async fn summarize(
        &self,
        digest: &Digest,
        posted: &HashSet<String>,
        is_current: bool,
    ) -> Result<&'static str, Error> {
        let (number, head) = (self.at.number, &self.at.head);
        let marker = marker::summary(self.key, if is_current { head } else { self.base });
        let text = wording::summary(self.job.run, digest, posted, (!is_current).then_some(head));
        let body = format!("{marker}\n{}\n{text}", wording::record(self.job.run, digest));
        let summaries = self.summaries().await?;
        let outcome = match summaries.first().and_then(|first| first.body.as_deref()) {
            None => "added",
            Some(old) if wording::is_same(old, &body) => "unchanged",
            Some(_) => "updated",
        };
        if self.job.options.dry_run {
            return show("The summary would be:", &text).map(|()| outcome);
        }
        let Some((first, spare)) = summaries.split_first() else {
            let add = async || self.forge.add_comment(number, &body).await;
            once(add, async || Ok(self.summaries().await?.first().map(drop))).await?;
            return Ok(outcome);
        };
        if first.body.as_deref().is_none_or(|old| !wording::is_same(old, &body)) {
            self.forge.edit_comment(number, first.id, &body).await?;
        }
        // Two jobs that ran at the same time may each have added one.
        for summary in spare {
            if_visible(self.forge.delete_comment(number, summary.id).await)?;
        }
        Ok(outcome)
    }
}
