//! Runs each variant of a suite on each of its cases, and scores them against the known answers.

pub(crate) mod aacr;
mod check;
pub(crate) mod draft;
mod judge;
mod matching;
pub(crate) mod plot;
mod results;
mod runs;
mod statistics;
mod suite;
mod trial;

use std::path::Path;

use futures_util::{StreamExt, stream};
use orch_agents::money::Ticks;
use orch_base::text::plural;
use tokio_util::sync::CancellationToken;

use self::check::Digests;
pub(crate) use self::results::Results;
use self::runs::Runner;
pub(crate) use self::suite::Suite;
use self::trial::{Outcome, Score, Trial};
use crate::dirs::Dirs;
use crate::error::Error;
use crate::terminal::{self, headline};

const LONGEST_REASON: usize = 200;

pub(crate) struct Evaluation<'a> {
    pub(crate) suite: &'a Suite,
    pub(crate) dirs: &'a Dirs,
    /// Keeps the runs, so that the same call later goes on where this one stopped.
    pub(crate) folder: &'a Path,
    pub(crate) cap: Ticks,
    pub(crate) concurrency: usize,
    pub(crate) cancel: &'a CancellationToken,
}

impl Evaluation<'_> {
    /// The first trial that cannot be run stops the others. Its error comes with the results so far.
    pub(crate) async fn run(self) -> Result<(Results, Option<Error>), Error> {
        let digests = check::check(self.suite, self.dirs, self.cap).await?;
        let runner = Runner::open(self.folder, self.cap, self.cancel.child_token())?;
        let mut waiting = self.trials(&digests);
        let (mut scores, mut errors) = (Vec::new(), Vec::new());
        // A share of the cap may be too small for a trial that the rest of it would pay for.
        for slots in [self.concurrency.min(waiting.len()), 1] {
            runner.share_among(slots);
            let trials = stream::iter(std::mem::take(&mut waiting)).map(async |(index, trial)| {
                (
                    index,
                    trial.score(&runner).await.map_err(|error| error.within(&trial.label())),
                    trial,
                )
            });
            let mut trials = trials.buffer_unordered(slots);
            while let Some((index, scored, trial)) = trials.next().await {
                match scored {
                    Ok(Some(score)) => {
                        terminal::note(format!("{}: {}", trial.label(), news(&score)));
                        scores.push((index, score));
                    }
                    Ok(None) if slots > 1 => waiting.push((index, trial)),
                    Ok(None) => runner.cancel.cancel(),
                    Err(error) => {
                        runner.cancel.cancel();
                        errors.push(error);
                    }
                }
            }
            waiting.sort_by_key(|(index, _)| *index);
        }
        scores.sort_by_key(|(index, _)| *index);
        let scores = scores.into_iter().map(|(_, score)| score).collect();
        Ok((Results::of(self.suite, scores, self.cap, runner.spent()?), errors.into_iter().next()))
    }

    /// Case by case, so that a cap which is too small still buys a fair comparison.
    fn trials<'a>(&'a self, digests: &'a Digests<'a>) -> Vec<(usize, Trial<'a>)> {
        let (suite, mut trials) = (self.suite, Vec::new());
        for case in &suite.cases {
            for repeat in 1..=suite.repeats {
                trials.extend(suite.variants.iter().map(|(name, variant)| {
                    let digest = &digests[&(name.as_str(), case.repo.as_path())];
                    Trial { suite, name, variant, case, digest, repeat }
                }));
            }
        }
        trials.into_iter().enumerate().collect()
    }
}

fn news(score: &Score) -> String {
    let result = match &score.outcome {
        Outcome::Command { verify_error: Some(why), .. } => {
            format!("did not pass ({})", headline(why, LONGEST_REASON))
        }
        Outcome::Command { .. } => "passed".to_owned(),
        Outcome::Review { defects, findings } => {
            let matched = findings.iter().filter(|it| it.defect.is_some()).count();
            format!("{matched} of {defects} defects, in {}", plural(findings.len(), "finding"))
        }
    };
    let bound = if score.cost_is_exact { "" } else { "at most " };
    let failure = score.error.as_ref().map(|why| {
        format!(
            "\n  The run failed: {}\n  Its log is {}.",
            headline(why, LONGEST_REASON),
            score.state_dir.join("log").display()
        )
    });
    format!("{result}, for {bound}{}{}", score.cost_usd_ticks, failure.unwrap_or_default())
}
