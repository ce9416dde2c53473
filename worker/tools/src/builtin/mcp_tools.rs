//! `search_tool` and `use_tool`, through which a model finds and calls the tools of MCP servers.
//!
//! A tool that the rules deny is never shown, and a server that they deny is never reached.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use orch_agents::permission::MCP_PREFIX;
use orch_agents::tool::Tool;
use orch_base::text::{clip, plural};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::ToolError;
use super::{Answer, image};
use crate::mcp::{Access, Listed, Reply, Server, rank};
use crate::permissions::Policy;

/// How many tools a search gives in full, and how many more by name.
const MAX_DESCRIBED: usize = 5;
const MAX_NAMED: usize = 30;
const MAX_IMAGES: usize = 4;

#[derive(Deserialize)]
pub(super) struct SearchTool {
    query: String,
}

#[derive(Deserialize)]
pub(super) struct UseTool {
    name: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

pub(super) struct McpTools<'a> {
    pub(super) access: &'a Access,
    pub(super) policy: &'a Policy,
}

impl<'a> McpTools<'a> {
    pub(super) fn servers(&self) -> impl Iterator<Item = &'a Arc<Server>> + use<'a> {
        let rules = &self.policy.mcp;
        self.access.servers().iter().filter(|server| rules.check_server(server.name()).is_ok())
    }

    pub(super) async fn search(&self, args: SearchTool, room: usize) -> Result<Answer, ToolError> {
        let listings = join_all(self.servers().map(|server| server.tools())).await;
        let (mut tools, mut faults) = (Vec::new(), Vec::new());
        for (server, listing) in self.servers().zip(&listings) {
            match listing {
                Ok(listed) => tools.extend(self.permitted(server, listed)),
                Err(fault) => faults.push(fault.clone()),
            }
        }
        if faults.len() == listings.len() {
            return Err(ToolError::Failed(faults.join("\n")));
        }
        let mut parts = match rank(&tools, &args.query).as_slice() {
            [] if tools.is_empty() => vec!["There are no tools that this task may use.".to_owned()],
            [] => vec![format!("No tool matches. There are: {}.", names(&tools))],
            found => describe(found, room),
        };
        parts.extend(faults);
        Ok(Answer::plain(parts.join("\n\n")))
    }

    /// The name must be exact, so that a hook which reads it judges the tool that runs.
    pub(super) async fn call(&self, args: UseTool) -> Result<Answer, ToolError> {
        let UseTool { name, arguments } = args;
        let is_owner = |server: &&Arc<Server>| {
            let rest = name.strip_prefix(MCP_PREFIX).and_then(|it| it.strip_prefix(server.name()));
            rest.is_some_and(|rest| rest.starts_with("__"))
        };
        let owners = self.access.servers().iter().filter(is_owner);
        let Some(server) = owners.max_by_key(|server| server.name().len()) else {
            return Err(unknown(&name, &[]));
        };
        self.policy.mcp.check_tool(server.name(), &name)?;
        self.policy.mcp.check_server(server.name())?;

        let mut listed = server.tools().await.map_err(ToolError::Failed)?;
        if !listed.iter().any(|tool| tool.name == name) {
            listed = server.current_tools().await.map_err(ToolError::Failed)?;
        }
        let Some(tool) = listed.iter().find(|tool| tool.name == name) else {
            return Err(unknown(&name, &rank(&self.permitted(server, &listed), &name)));
        };
        server.call(tool, arguments).await.map(answer).map_err(ToolError::Failed)
    }

    fn permitted<'t>(&self, server: &Server, listed: &'t [Listed]) -> Vec<&'t Listed> {
        let rules = &self.policy.mcp;
        listed.iter().filter(|tool| rules.check_tool(server.name(), &tool.name).is_ok()).collect()
    }
}

/// The best match is included even if too long, since truncated output can be read by its handle.
fn describe(found: &[&Listed], mut room: usize) -> Vec<String> {
    let mut parts = Vec::new();
    for Listed { name, description, schema, .. } in found.iter().take(MAX_DESCRIBED) {
        let part = format!("{name}\n{description}\nArguments: {schema}");
        if part.len() > room && !parts.is_empty() {
            break;
        }
        room = room.saturating_sub(part.len());
        parts.push(part);
    }
    if let rest @ [_, ..] = &found[parts.len()..] {
        parts.push(format!("[Also matching: {}. Search for a name to see it.]", names(rest)));
    }
    parts
}

fn names(tools: &[&Listed]) -> String {
    let named: Vec<_> = tools.iter().take(MAX_NAMED).map(|tool| tool.name.as_str()).collect();
    match tools.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {}", named.join(", "), plural(more, "other")),
    }
}

fn unknown(name: &str, near: &[&Listed]) -> ToolError {
    let (name, search) = (clip(name, 200), Tool::SearchTool);
    let near = near.first().map_or_else(String::new, |it| format!(" The nearest is {}.", it.name));
    ToolError::Failed(format!(
        "This task has no MCP tool `{name}`.{near} Give the whole name, as {search} shows it."
    ))
}

fn answer(Reply { text, images: encoded, is_error }: Reply) -> Answer {
    let mut lines = Vec::from_iter((!text.is_empty()).then_some(text));
    let mut images = Vec::new();
    for (data, number) in encoded.iter().zip(1..) {
        let checked = match BASE64_STANDARD.decode(data) {
            // A provider may reject an error that holds anything but text.
            _ if is_error => Err("is left out of an error".to_owned()),
            _ if images.len() == MAX_IMAGES => Err(format!("is over the limit of {MAX_IMAGES}")),
            Ok(bytes) => image::admit(&bytes),
            Err(_) => Err("is not valid base64".to_owned()),
        };
        lines.push(match checked {
            Ok((image, about)) => {
                images.push(image);
                format!("[Image {number}: {about}.]")
            }
            Err(problem) => format!("[Image {number} is not shown: it {problem}.]"),
        });
    }
    let text =
        if lines.is_empty() { "[The tool gave no content.]".into() } else { lines.join("\n") };
    Answer { images, is_error, ..Answer::plain(text) }
}
