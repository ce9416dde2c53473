//! `orch runs` and `orch show`.

use clap::Args;
use jiff::tz::TimeZone;
use orch_core::completion::Completion;
use orch_core::state::{Item, RunState};
use orch_core::status::Status;
use orch_protocol::transcript;
use serde_json::json;

use super::{Place, Target, no_such_task};
use crate::error::{Error, OrError};
use crate::report::{self, RunResult};
use crate::terminal::{self, headline, quoted, sanitize, style_of, styled};
use orch_base::secrets::Masker;
use orch_process::output::Outputs;

#[derive(Debug, Args)]
pub(super) struct RunsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(super) struct ShowArgs {
    #[command(flatten)]
    target: Target,
    /// Print JSON: the run's result, or a task's completion and transcript
    #[arg(long, group = "view")]
    json: bool,
    /// Print the parts of the task's prompt, with their sources
    #[arg(long, group = "view")]
    prompt: bool,
    /// List the task's compactions
    #[arg(long, group = "view")]
    compactions: bool,
    /// Print the whole output of the task's last failed check, or of its command
    #[arg(long, group = "view")]
    log: bool,
}

pub(super) async fn runs(place: &Place, args: &RunsArgs) -> Result<(), Error> {
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for folder in place.runs().of(place.repository().await?.common_dir())? {
        let state = match folder.read() {
            Ok((_, state)) => state,
            Err(error) => {
                terminal::warning(error);
                continue;
            }
        };
        let (info, status, items) = (&state.info, state.status(), state.items.len());
        let succeeded = state.items.values().filter(|it| it.status == Status::Succeeded).count();
        objects.push(json!({
            "run_id": info.id, "name": info.name, "started": info.created, "status": status,
            "items": items, "succeeded": succeeded, "usage": state.usage,
        }));
        rows.push([
            info.id.clone(),
            headline(&info.name, 40),
            info.created.to_zoned_datetime(TimeZone::system()).strftime("%F %R").to_string(),
            styled(style_of(status), status),
            format!("{succeeded} of {items}"),
            report::spent_of_cap(&state),
        ]);
    }
    match (args.json, rows.is_empty()) {
        (true, _) => terminal::print_json(&objects),
        (false, true) => terminal::print("No runs yet. Start one with `orch run WORKFLOW`."),
        (false, false) => {
            let header = ["RUN", "WORKFLOW", "STARTED", "STATUS", "SUCCEEDED", "SPENT"];
            terminal::print(terminal::table(header, rows))
        }
    }
}

pub(super) async fn show(place: &Place, args: ShowArgs) -> Result<(), Error> {
    let (folder, task) = place.target(args.target).await?;
    let (store, state) = folder.read()?;
    let Some(task) = task else {
        return match (args.prompt || args.compactions || args.log, args.json) {
            (true, _) => Err(Error::new("--prompt, --compactions and --log are about one task")
                .hint(format!("name it: `orch show {} TASK`", folder.id))),
            (false, true) => terminal::print_json(&RunResult::of(&state)),
            (false, false) => terminal::print(report::summary(&state, &place.git_for(&state))),
        };
    };
    let item = item_named(&state, &task)?;
    let entries = state.session_of(item).map(|session| store.entries(&session.id)).transpose()?;
    let entries = entries.unwrap_or_default();
    if args.json {
        let mut completion = json!(Completion::of(&state, item));
        completion["transcript"] = json!(entries);
        return terminal::print_json(&completion);
    }
    let or_none = |text: Option<String>, what| {
        sanitize(&text.unwrap_or_else(|| format!("{task} has no {what}.")))
    };
    terminal::print(if args.prompt {
        or_none(transcript::render_prompt(&entries), "recorded prompt")
    } else if args.log {
        let session = state.session_of(item).map_or("", |session| &session.id);
        let outputs = Outputs::new(folder.sessions().join(session), Masker::default());
        let log = transcript::last_log(&entries).map(|shown| outputs.whole(shown)).transpose();
        or_none(log.or_error(|| format!("cannot read the log of {task}"))?, "log")
    } else if args.compactions {
        or_none(transcript::render_compactions(&entries), "compactions")
    } else {
        let (details, transcript) =
            (report::task_details(&state, item), transcript::render(&entries));
        format!("{details}\n\n{}", sanitize(&transcript)).trim_end().to_owned()
    })
}

/// A task's name will do if it has only one item.
pub(super) fn item_named<'a>(state: &'a RunState, name: &str) -> Result<&'a Item, Error> {
    if let Some(item) = state.items.get(name) {
        return Ok(item);
    }
    let mut items = state.ordered_items();
    items.retain(|item| item.task == name);
    match items[..] {
        [] => Err(no_such_task(state, name)),
        [item] => Ok(item),
        [first, ..] => Err(Error::new(format!("`{name}` has {} items", items.len()))
            .hint(format!("name one, such as {}", quoted(&first.id)))),
    }
}
