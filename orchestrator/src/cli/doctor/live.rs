//! `orch doctor --live`: tries each configured model, and prints all that a bug report needs.

use std::path::Path;

use futures_util::future::join_all;
use orch_agents::model::{Model, ModelId};
use orch_agents::money::Ticks;
use orch_providers::probe::{self, Check, Verdict};
use orch_workflows::{Overrides, Purpose, shipped};

use super::{DoctorArgs, Health, print};
use crate::cli::Place;
use crate::error::Error;
use crate::project::{self, Files, target};
use crate::terminal::{self, BOLD, sanitize, styled};

/// Returns whether every model can be used.
pub(super) async fn try_models(place: &Place, args: DoctorArgs) -> Result<bool, Error> {
    let repository = place.repository().await.ok();
    // On a pull request, the checkout could name any command as `api_key_command`.
    let is_trusted = target::of_request().is_none();
    if !is_trusted && args.workflow.is_some() {
        return Err(Error::new(
            "this is a pull or merge request, so its workflow is not trusted with the keys",
        )
        .hint("leave the workflow out, or run this on a branch"));
    }
    let files = repository.as_ref().filter(|_| is_trusted).map_or(Files::Loose, Files::Checkout);
    // Without a workflow, a shipped one shows what the user config and the keys amount to.
    let workflow = args.workflow.as_deref().unwrap_or(Path::new(shipped::FIX));
    let overrides =
        Overrides { model: args.model.clone(), no_budget: true, ..Overrides::default() };
    terminal::print("")?;
    let (plan, _) =
        project::load(&files, workflow, None, &place.dirs, &overrides, Purpose::Check).await?;
    let ids: Vec<_> = match &args.model {
        Some(id) => vec![id],
        // The checks are those of a conversation.
        None => plan
            .configured_models()
            .filter(|id| plan.embedding_model().is_none_or(|it| it.id != **id))
            .collect(),
    };
    if ids.is_empty() {
        return Err(
            Error::new("no model is configured").hint("set a provider's key, or pass --model")
        );
    }
    let in_use: Vec<_> = plan.models().map(|model| format!("`{}`", model.id)).collect();
    if !in_use.is_empty() {
        terminal::print(format!("A run would use {}.", in_use.join(", ")))?;
    }

    let folder = repository.as_ref().map_or(Path::new("."), |it| it.root());
    let machine = project::machine(Some(if is_trusted { folder } else { Path::new("/") }));
    let try_one = async |id: &ModelId| match plan.callable_model(id) {
        Ok(model) => (describe(&model), probe::run(&model, &machine).await),
        Err(error) => {
            let checks =
                vec![Check { name: "setup", verdict: Verdict::Failed, text: error.to_string() }];
            (String::new(), probe::Report { checks, spent: Ticks::ZERO, is_exact: true })
        }
    };
    let mut is_broken = false;
    for (id, (facts, report)) in ids.iter().zip(join_all(ids.iter().copied().map(try_one)).await) {
        terminal::print(format!("\n{}{facts}", styled(BOLD, sanitize(&id.to_string()))))?;
        let line = |Check { name, verdict, text }| {
            let health = match verdict {
                Verdict::Passed => Health::Fine,
                Verdict::Unsure => Health::Limited,
                Verdict::Failed => Health::Broken,
            };
            (name, (health, sanitize(&text).to_string()))
        };
        let cost = if report.is_exact {
            report.spent.to_string()
        } else {
            format!("not known; at most {} at the rates assumed", report.spent)
        };
        let health = if report.spent <= probe::LIMIT { Health::Fine } else { Health::Limited };
        is_broken |=
            print(report.checks.into_iter().map(line).chain([("cost", (health, cost))]).collect())?;
    }
    Ok(!is_broken)
}

fn describe(model: &Model) -> String {
    let rates = model.price.as_ref().map(|price| price.ceiling(0, model.service_tier));
    let price = rates.map_or("no price".into(), |it| {
        format!("at most {} in and {} out for a million tokens", it.input.0, it.output.0)
    });
    format!(": a window of {} tokens, {price}", model.context_window)
}
