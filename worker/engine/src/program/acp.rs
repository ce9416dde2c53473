//! A client of the Agent Client Protocol, version 1: JSON-RPC on standard input and output.
//!
//! It offers no capabilities, so the agent uses its own tools, inside the sandbox.

use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::transcript::EngineConversation;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::child::Child;
use crate::engine_failure;

const VERSION: u64 = 1;
/// A program that waits for a person never answers.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_MESSAGE_BYTES: usize = 16 << 20;
const METHOD_NOT_FOUND: i32 = -32_601;

#[derive(Default)]
pub(super) struct Acp {
    /// The agent can load a session that an earlier process began.
    pub can_load: bool,
    /// The session that the running process has open.
    session: Option<String>,
    last_id: u64,
    /// What the agent has said since its last tool call.
    message: String,
}

impl Acp {
    pub(super) async fn send(
        &mut self,
        child: &mut Child<'_>,
        earlier: Option<&EngineConversation>,
        message: &str,
    ) -> Result<String, Failure> {
        if !child.is_running() {
            self.initialize(child).await?;
        }
        let folder = child.launcher.worktree_inside();
        let mut place = json!({"cwd": folder.to_string_lossy(), "mcpServers": []});
        let session = match earlier {
            Some(earlier) if self.session.as_ref() == Some(&earlier.id) => earlier.id.clone(),
            Some(_) if !self.can_load => {
                return Err(engine_failure(child.engine, "does not offer `session/load`"));
            }
            // Some agents would go on running commands in the old folder.
            Some(earlier) if earlier.folder != folder => {
                let what = format!("began it in another folder, {}", earlier.folder.display());
                return Err(engine_failure(child.engine, what));
            }
            Some(earlier) => {
                place["sessionId"] = json!(earlier.id);
                self.call(child, "session/load", place).await?;
                earlier.id.clone()
            }
            None => match self.call(child, "session/new", place).await?["sessionId"].as_str() {
                Some(id) => id.to_owned(),
                None => return Err(child.fail("gave `session/new` no `sessionId`").await),
            },
        };
        self.message.clear();
        let prompt = json!({"sessionId": session, "prompt": [{"type": "text", "text": message}]});
        self.request(child, "session/prompt", prompt).await;
        Ok(self.session.insert(session).clone())
    }

    pub(super) async fn answer(&mut self, child: &mut Child<'_>) -> Result<String, Failure> {
        let result = self.response(child, "session/prompt").await?;
        match result["stopReason"].as_str().unwrap_or_default() {
            "end_turn" => Ok(std::mem::take(&mut self.message)),
            "refusal" => {
                Err(Failure::new(FailureKind::ModelRefused, "the agent declined the task"))
            }
            other => Err(engine_failure(child.engine, format!("ended its turn as `{other}`"))),
        }
    }

    async fn initialize(&mut self, child: &mut Child<'_>) -> Result<(), Failure> {
        self.session = None;
        child.start(&[]).await?;
        let hello = json!({
            "protocolVersion": VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "orch", "version": env!("CARGO_PKG_VERSION")},
        });
        let Ok(result) = timeout(START_TIMEOUT, self.call(child, "initialize", hello)).await else {
            let what = "did not answer in two minutes; check that `acp` starts it as an ACP agent";
            return Err(child.fail(what).await);
        };
        let result = result?;
        if result["protocolVersion"] != VERSION {
            let version = &result["protocolVersion"];
            return Err(child
                .fail(format!("speaks version {version} of ACP, and orch {VERSION}"))
                .await);
        }
        self.can_load = result["agentCapabilities"]["loadSession"] == true;
        Ok(())
    }

    async fn call(
        &mut self,
        child: &mut Child<'_>,
        method: &str,
        params: Value,
    ) -> Result<Value, Failure> {
        self.request(child, method, params).await;
        self.response(child, method).await
    }

    async fn request(&mut self, child: &mut Child<'_>, method: &str, params: Value) {
        self.last_id += 1;
        write(child, json!({"id": self.last_id, "method": method, "params": params})).await;
    }

    /// The result of the last request. Meanwhile it serves the agent's own.
    async fn response(&mut self, child: &mut Child<'_>, method: &str) -> Result<Value, Failure> {
        while let Some(mut message) = child.next().await {
            match (message["method"].as_str(), &message["id"]) {
                (Some("session/update"), _) => self.note(&message["params"]["update"]),
                (Some(_), Value::Null) => {}
                (Some(asked), id) => write(child, reply(asked, id, &message["params"])).await,
                (None, id) if *id != self.last_id => {}
                (None, _) if message["error"].is_null() => return Ok(message["result"].take()),
                (None, _) => {
                    let error = &message["error"];
                    let said = error["message"].as_str().unwrap_or("no reason");
                    let data =
                        error.get("data").map(|data| format!(" ({data})")).unwrap_or_default();
                    return Err(child.fail(format!("failed at `{method}`: {said}{data}")).await);
                }
            }
        }
        Err(child.died().await)
    }

    fn note(&mut self, update: &Value) {
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") if self.message.len() < MOST_MESSAGE_BYTES => {
                self.message += update["content"]["text"].as_str().unwrap_or_default();
            }
            Some("tool_call") => self.message.clear(),
            _ => {}
        }
    }
}

/// Nobody is there to ask, and the sandbox decides what a tool can do.
fn reply(method: &str, id: &Value, params: &Value) -> Value {
    if method != "session/request_permission" {
        let message = format!("orch does not offer {method}");
        return json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": message}});
    }
    let options = || params["options"].as_array().into_iter().flatten();
    let allowing =
        ["allow_once", "allow_always"].map(|kind| options().find(|it| it["kind"] == kind));
    let outcome = match allowing.into_iter().flatten().next() {
        Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
        None => json!({"outcome": "cancelled"}),
    };
    json!({"id": id, "result": {"outcome": outcome}})
}

async fn write(child: &mut Child<'_>, mut message: Value) {
    message["jsonrpc"] = json!("2.0");
    child.write(&format!("{message}\n")).await;
}
