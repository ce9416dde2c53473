//! How much time the metering proxy adds to each request of an engine.

use std::io::stdin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::support::Setup;
use crate::support::measure::median;
use crate::support::model::{Call, Model, Script};
use crate::support::project::{FanOut, Project};
use crate::support::table::{Row, Target};

const CALLS: usize = 99;
/// Claude Code's first request has about 21 kB, and Codex's 24 to 39.
const PROMPT_BYTES: usize = 30_000;
const RESULT_BYTES: usize = 1_000;
const TARGET: Duration = Duration::from_millis(5);

pub(super) fn run(setup: &Setup) -> Result<Vec<Row>> {
    let call = || Call { tool: "read_file", arguments: json!({"path": "a"}), proof: "rrr".into() };
    let model = Model::serve(Script::new(move |_| (0..CALLS).map(|_| call()).collect()))?;
    converse(&model.url(), "")?;
    let direct = between_requests(&model.expect_sessions(1)?);

    let project = Project::new(setup, [("a".into(), "a\n".into())])?;
    let work = FanOut { items: 1, at_once: 1, tier: "all" };
    let mut workflow = work.workflow(&model);
    workflow["engines"] = json!({"bench": {"acp": [std::env::current_exe()?, "--engine"]}});
    workflow["engine"] = json!("bench");
    let proxied = between_requests(&project.run_workflow(&model, &work, &workflow, &[])?.arrivals);

    let added = proxied.saturating_sub(direct);
    let row = Row::new("Added to an engine's request by the proxy", format!("{added:.1?}"));
    let baseline = format!("allowed {TARGET:?}, over {direct:.1?} without it");
    Ok(vec![row.against(&baseline, added.div_duration_f64(TARGET), Target::AtMost(1.0))])
}

fn between_requests(arrivals: &[Instant]) -> Duration {
    median(arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

/// An ACP agent whose tool takes no time and changes no file.
pub(crate) fn act_as_engine() -> Result<()> {
    for line in stdin().lines() {
        let request: Value = line?.parse()?;
        if request["method"] == "session/prompt" {
            converse(&std::env::var("OPENAI_BASE_URL")?, &std::env::var("OPENAI_API_KEY")?)?;
        }
        let result = json!({"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"});
        println!("{}", json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn converse(base_url: &str, key: &str) -> Result<()> {
    let url = format!("{base_url}/responses").parse()?;
    let client = orch_providers::client_for(&url, &|_| None).map_err(anyhow::Error::msg)?;
    let mut input = vec![json!({"role": "user", "content": "Job=0 ".repeat(PROMPT_BYTES / 6)})];
    loop {
        let tools = json!([{"type": "function", "name": "read_file"}]);
        let body = json!({"model": "model", "stream": true, "tools": tools, "input": input});
        let request = client.post(url.clone()).bearer_auth(key).body(body.to_string());
        let events = request.send().await?.error_for_status()?.text().await?;
        let last: Value = events.rsplit_once("data: ").context("there is no event")?.1.parse()?;
        let call = &last["response"]["output"][0];
        let Some(id) = call.get("call_id") else { return Ok(()) };
        let result = json!({"type": "function_call_output", "call_id": id, "output": "r".repeat(RESULT_BYTES)});
        input.extend([call.clone(), result]);
    }
}
