//! Reads a request of any API, and refuses what real providers refuse.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use axum::http::HeaderMap;
use serde_json::Value;

use super::request::{Api, Block, Kind, Prefix, Request, is_name_character};
use crate::support::KEY;

type Checked<T = ()> = Result<T, String>;

fn require(condition: bool, problem: &str) -> Checked {
    if condition { Ok(()) } else { Err(problem.into()) }
}

fn string(value: &Value, key: &str) -> Checked<String> {
    value[key].as_str().map(Into::into).ok_or_else(|| format!("`{key}` is no string in {value}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(is_name_character)
}

fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Request {
    pub(super) fn parse(api: Api, headers: HeaderMap, raw: String) -> Checked<Self> {
        let body: Value = serde_json::from_str(&raw).map_err(|error| error.to_string())?;
        let limit = match api {
            Api::Chat => body.get("max_completion_tokens").or(body.get("max_tokens")),
            Api::Responses => body.get("max_output_tokens"),
            Api::Messages => body.get("max_tokens"),
        };
        let mut request = Self {
            api,
            model: string(&body, "model")?,
            output_limit: limit.and_then(Value::as_u64).ok_or("the output limit is missing")?,
            raw,
            arrived: Instant::now(),
            in_flight: 0,
            blocks: Vec::new(),
            headers,
        };
        request.check_envelope(&body)?;
        request.read_body(&body)?;
        request.check_calls()?;
        request.check_reasoning()?;
        let markers = request.blocks.iter().filter(|block| block.marked).count();
        require(markers <= 4, "more than four blocks have cache_control")?;
        Ok(request)
    }

    fn check_envelope(&self, body: &Value) -> Checked {
        let bearer = self.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        require(bearer.is_none() || self.header("x-api-key").is_none(), "the key is sent twice")?;
        let key = bearer.or(self.header("x-api-key").filter(|_| self.api == Api::Messages));
        // Each worker on a queue adds its name.
        let key = key.map(|key| key.split_once("-of-").map_or(key, |(key, _)| key));
        require(key == Some(KEY), "the key is missing or wrong")?;
        require(self.header("content-type") == Some("application/json"), "wrong content-type")?;
        require(body["stream"] == true, "the request does not stream")?;
        require(
            (16..=super::MAX_OUTPUT).contains(&self.output_limit),
            "output limit out of range",
        )?;
        match self.api {
            Api::Chat => {
                require(body["stream_options"]["include_usage"] == true, "usage is not asked for")?;
                require(body["tools"] != serde_json::json!([]), "`tools` is empty")
            }
            Api::Responses => require(body["store"] == false, "the conversation would be stored"),
            Api::Messages => {
                require(self.header("anthropic-version").is_some(), "the version is missing")?;
                let sampling = ["temperature", "top_p", "top_k"];
                require(sampling.iter().all(|key| body[key].is_null()), "sampling is not allowed")?;
                let thinking = body["thinking"]["budget_tokens"].as_u64();
                let fits = thinking.is_none_or(|it| (1024..self.output_limit).contains(&it));
                require(fits, "the budget for thinking is out of range")?;
                require(body["messages"][0]["role"] == "user", "the user must speak first")
            }
        }
    }

    fn read_body(&mut self, body: &Value) -> Checked {
        for tool in list(&body["tools"]).iter().flat_map(|tool| match tool["type"] == "namespace" {
            true => list(&tool["tools"]),
            false => std::slice::from_ref(tool),
        }) {
            let (spec, schema) = match self.api {
                Api::Chat => (&tool["function"], "parameters"),
                Api::Responses => (tool, "parameters"),
                Api::Messages => (tool, "input_schema"),
            };
            let name = string(spec, "name")?;
            require(is_name(&name), "a tool's name is invalid")?;
            require(spec[schema]["type"] == "object", "a tool's schema is not an object")?;
            self.push(
                Kind::Tool { name },
                format!("{}{}", spec["description"], spec[schema]),
                tool,
            );
        }
        self.read_content(&body["system"], || Kind::System)?;
        self.read_content(&body["instructions"], || Kind::System)?;
        for message in list(&body[if self.api == Api::Responses { "input" } else { "messages" }]) {
            self.read_message(message)?;
        }
        let last = self.blocks.last_mut().ok_or("there are no messages")?;
        last.marked |= body["cache_control"].is_object();
        let last = self.blocks.iter().rfind(|block| block.kind != Kind::System);
        let last = last.ok_or("there are no messages")?;
        let users_turn = matches!(last.kind, Kind::User | Kind::Image | Kind::Result { .. });
        require(users_turn, "the conversation must end with the user or a tool result")
    }

    fn read_message(&mut self, message: &Value) -> Checked {
        let content = &message["content"];
        let role = message["role"].as_str().or(message["type"].as_str()).unwrap_or("");
        let empty = content.is_null() || content.as_array().is_some_and(Vec::is_empty);
        let has_calls = !list(&message["tool_calls"]).is_empty();
        require(message["role"].is_null() || !empty || has_calls, "a message has no content")?;
        match (self.api, role) {
            (Api::Chat | Api::Responses, "system" | "developer") => {
                self.read_content(content, || Kind::System)?;
            }
            (Api::Messages, "system") if self.header("anthropic-beta").is_some() => {
                self.read_content(content, || Kind::System)?;
            }
            (_, "user") => self.read_content(content, || Kind::User)?,
            (_, "assistant") => {
                if let Some(text) = message["reasoning_content"].as_str() {
                    self.push(Kind::Reasoning { signature: None }, text.into(), message);
                }
                self.read_content(content, || Kind::Assistant)?;
                for call in list(&message["tool_calls"]) {
                    let arguments = string(&call["function"], "arguments")?;
                    self.push(Kind::Call { id: string(call, "id")? }, arguments, call);
                }
            }
            (Api::Chat, "tool") => self.read_result(message, "tool_call_id", content)?,
            (Api::Responses, "function_call") => {
                let id = string(message, "call_id")?;
                self.push(Kind::Call { id }, string(message, "arguments")?, message);
            }
            (Api::Responses, "function_call_output") => {
                self.read_result(message, "call_id", &message["output"])?;
            }
            (Api::Responses, "reasoning") => {
                let signature = Some(string(message, "encrypted_content")?);
                let text = string(&message["summary"][0], "text")?;
                self.push(Kind::Reasoning { signature }, text, message);
            }
            _ => return Err(format!("unknown role or item {role:?}")),
        }
        Ok(())
    }

    fn read_content(&mut self, content: &Value, speaker: fn() -> Kind) -> Checked {
        if let Some(text) = content.as_str() {
            self.push_text(speaker(), text.into(), &Value::Null)?;
        }
        for part in list(content) {
            match (self.api, part["type"].as_str().unwrap_or("")) {
                (Api::Chat | Api::Messages, "text") => {
                    self.push_text(speaker(), string(part, "text")?, part)?;
                }
                (Api::Responses, kind @ ("input_text" | "output_text")) => {
                    let fits = (kind == "output_text") == (speaker() == Kind::Assistant);
                    require(fits, "a text part's type does not suit its role")?;
                    self.push_text(speaker(), string(part, "text")?, part)?;
                }
                (Api::Chat, "image_url") => {
                    self.push(Kind::Image, string(&part["image_url"], "url")?, part);
                }
                (Api::Responses, "input_image") => {
                    self.push(Kind::Image, string(part, "image_url")?, part);
                }
                (Api::Messages, "image") => {
                    let source = &part["source"];
                    let (kind, data) = (string(source, "media_type")?, string(source, "data")?);
                    self.push(Kind::Image, format!("data:{kind};base64,{data}"), part);
                }
                (Api::Messages, "thinking") => {
                    require(part["cache_control"].is_null(), "thinking cannot be marked")?;
                    let signature = Some(string(part, "signature")?);
                    self.push(Kind::Reasoning { signature }, string(part, "thinking")?, part);
                }
                (Api::Messages, "tool_use") => {
                    require(part["input"].is_object(), "a tool's input is not an object")?;
                    self.push(
                        Kind::Call { id: string(part, "id")? },
                        part["input"].to_string(),
                        part,
                    );
                }
                (Api::Messages, "tool_result") => {
                    self.read_result(part, "tool_use_id", &part["content"])?;
                }
                (_, other) => return Err(format!("unknown content type {other:?}")),
            }
        }
        Ok(())
    }

    fn read_result(&mut self, holder: &Value, id_key: &str, content: &Value) -> Checked {
        let (texts, images): (Vec<_>, Vec<_>) =
            list(content).iter().partition(|part| part["text"].is_string());
        require(self.api != Api::Chat || images.is_empty(), "a tool message holds an image")?;
        let blank = texts.iter().any(|part| part["text"] == "");
        require(self.api != Api::Messages || !blank, "a text block is empty")?;
        let texts = texts.iter().filter_map(|part| part["text"].as_str());
        let text = content.as_str().map_or_else(|| texts.collect(), Into::into);
        self.push(Kind::Result { id: string(holder, id_key)? }, text, holder);
        self.read_content(&images.into_iter().cloned().collect(), || Kind::User)
    }

    fn push_text(&mut self, kind: Kind, text: String, holder: &Value) -> Checked {
        require(self.api != Api::Messages || !text.trim().is_empty(), "a text block is empty")?;
        self.push(kind, text, holder);
        Ok(())
    }

    fn push(&mut self, kind: Kind, text: String, holder: &Value) {
        let before = self.prefix();
        // An image is billed by its area, and those of the tests are tiny.
        let size = if kind == Kind::Image { 0 } else { text.len() };
        let prefix = Prefix {
            hash: fingerprint((before.hash, &self.model, &kind, &text)),
            tokens: before.tokens + super::tokens_in(size) + 2,
        };
        self.blocks.push(Block { kind, text, marked: holder["cache_control"].is_object(), prefix });
    }

    /// Each call has JSON arguments and exactly one result, before anything else is said.
    fn check_calls(&self) -> Checked {
        let (mut seen, mut open, mut answering) = (HashSet::new(), HashSet::new(), false);
        for block in &self.blocks {
            match &block.kind {
                Kind::Result { id } => {
                    require(open.remove(id), "a tool result answers no open call")?;
                    answering = !open.is_empty();
                }
                Kind::Image if self.api != Api::Chat => {}
                Kind::Call { id } if !answering => {
                    require(is_name(id) && seen.insert(id), "a call's id is invalid or repeated")?;
                    let arguments = serde_json::from_str::<Value>(&block.text);
                    require(arguments.is_ok(), "a call's arguments are not JSON")?;
                    open.insert(id);
                }
                _ => require(open.is_empty(), "a tool call has no result")?,
            }
        }
        require(open.is_empty(), "a tool call has no result")
    }

    /// Signed reasoning is unchanged and, on Messages, so is everything before it.
    fn check_reasoning(&self) -> Checked {
        for pair in self.blocks.windows(2) {
            let Kind::Reasoning { signature: Some(signature) } = &pair[1].kind else { continue };
            let expected = sign(&pair[1].text, pair[0].prefix);
            require(signature.get(..16) == expected.get(..16), "reasoning was altered")?;
            let bound = self.api != Api::Messages || *signature == expected;
            require(bound, "a thinking block is bound to a different conversation")?;
        }
        Ok(())
    }
}

pub(super) fn sign(reasoning: &str, before: Prefix) -> String {
    format!("{:016x}{:016x}", fingerprint(reasoning), before.hash)
}
