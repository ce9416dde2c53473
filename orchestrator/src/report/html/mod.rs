//! One self-contained HTML page, which makes no network request.
//!
//! The run is in it as JSON, which its script shows through text nodes alone. Each task's
//! transcript and diff are a block of their own, parsed only when a reader opens the task.

mod data;
mod details;

use std::fmt::Write;

use orch_base::secrets::Masker;
use orch_core::state::RunState;
use orch_git::Repository;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::details::Details;
use super::digest::Digest;
use crate::error::{Error, OrError};
use crate::store::RunFolder;

const SHELL: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 4] = [
    include_str!("scripts/common.js"),
    include_str!("scripts/task.js"),
    include_str!("scripts/timeline.js"),
    include_str!("scripts/page.js"),
];

/// Where the page's details come from.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub(super) folder: &'a RunFolder,
    pub(super) repository: Result<&'a Repository, &'a Error>,
    pub(super) masker: &'a Masker,
    /// Details that are not read by then are left out, and the page says so.
    pub(super) deadline: Option<Instant>,
}

pub(super) async fn page(
    state: &RunState,
    digest: &Digest,
    sources: Sources<'_>,
) -> Result<String, Error> {
    let details = Details::gather(state, sources).await;
    let mut run = data::run(state, digest, &details);
    let masker = sources.masker.clone();
    let page = tokio::task::spawn_blocking(move || {
        masker.mask_json(&mut run);
        assemble(&run, details.tasks.iter().map(|task| json!(task)))
    });
    page.await.or_error(|| "cannot make the HTML page".into())
}

fn assemble(run: &Value, tasks: impl Iterator<Item = Value>) -> String {
    // The Content Security Policy allows only scripts and styles with this nonce.
    let nonce = format!("{:032x}", fastrand::u128(..));
    let shell = SHELL.replace("$NONCE", &nonce).replace("$STYLE", STYLE);
    let (head, tail) = shell.split_once("$SCRIPTS").unwrap_or((&shell, ""));
    let mut page = head.to_owned();
    let mut embed = |id: &str, data: &Value| {
        // Only `<` can end the element, and JSON has it only in strings.
        let json = data.to_string().replace('<', "\\u003c");
        let _ = writeln!(page, r#"<script type="application/json" id="{id}">{json}</script>"#);
    };
    embed("run", run);
    tasks.enumerate().for_each(|(index, task)| embed(&format!("details-{index}"), &task));
    let _ = write!(page, "<script nonce=\"{nonce}\">\n{}</script>{tail}", SCRIPTS.concat());
    page
}
