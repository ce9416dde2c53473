//! A request of any API, as one list of blocks.

use std::collections::HashSet;
use std::time::Instant;

use axum::http::HeaderMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub(crate) const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    /// As a workflow spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Messages => "anthropic-messages",
        }
    }

    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }
}

#[derive(Debug, PartialEq, Hash)]
pub(super) enum Kind {
    Tool { name: String },
    System,
    User,
    Image,
    Assistant,
    Reasoning { signature: Option<String> },
    Call { id: String },
    Result { id: String },
}

pub(super) struct Block {
    pub(super) kind: Kind,
    pub(super) text: String,
    /// It carries `cache_control`.
    pub(super) marked: bool,
    /// The prompt up to and including this block.
    pub(super) prefix: Prefix,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Prefix {
    pub(super) hash: u64,
    pub(super) tokens: u64,
}

pub(crate) struct Request {
    pub(crate) api: Api,
    pub(crate) model: String,
    pub(crate) output_limit: u64,
    /// The body as it was sent.
    pub(crate) raw: String,
    pub(crate) arrived: Instant,
    /// Replies that were streaming when it arrived.
    pub(crate) in_flight: usize,
    pub(super) blocks: Vec<Block>,
    pub(super) headers: HeaderMap,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn is_compaction(&self) -> bool {
        self.header("x-orch-purpose") == Some("compaction")
    }

    /// The word after `Job=` in the prompt, by which tests tell sessions apart.
    pub(crate) fn job(&self) -> &str {
        let prompts = self.texts(|kind| *kind == Kind::User);
        let after = prompts.iter().find_map(|text| text.split_once("Job="));
        after.and_then(|(_, rest)| rest.split_whitespace().next()).unwrap_or("")
    }

    /// How many tool calls the conversation holds.
    pub(crate) fn step(&self) -> usize {
        self.texts(|kind| matches!(kind, Kind::Call { .. })).len()
    }

    pub(crate) fn results(&self) -> Vec<&str> {
        self.texts(|kind| matches!(kind, Kind::Result { .. }))
    }

    pub(crate) fn last_result(&self) -> &str {
        self.results().pop().unwrap_or("")
    }

    pub(crate) fn reasoning(&self) -> Vec<&str> {
        self.texts(|kind| matches!(kind, Kind::Reasoning { .. }))
    }

    pub(crate) fn images(&self) -> Vec<&str> {
        self.texts(|kind| *kind == Kind::Image)
    }

    pub(crate) fn tools(&self) -> Vec<&str> {
        let names = self.blocks.iter().filter_map(|block| match &block.kind {
            Kind::Tool { name } => Some(name.as_str()),
            _ => None,
        });
        names.collect()
    }

    /// All that orch tells the model: the system prompt, user messages and tool results.
    pub(crate) fn text(&self) -> String {
        self.texts(|kind| matches!(kind, Kind::System | Kind::User | Kind::Result { .. }))
            .join("\n")
    }

    /// The handles that the model has been given, in order, each once.
    pub(crate) fn handles(&self) -> Vec<&str> {
        let texts = self.texts(|kind| matches!(kind, Kind::User | Kind::Result { .. }));
        let words = texts.iter().flat_map(|text| text.split(|c| !is_name_character(c)));
        let mut seen = HashSet::new();
        let is_handle = |word: &str| ["cmd_", "out_", "web_"].iter().any(|it| word.starts_with(it));
        words.filter(|word| is_handle(word) && seen.insert(*word)).collect()
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.prefix().tokens
    }

    pub(super) fn prefix(&self) -> Prefix {
        self.blocks.last().map(|block| block.prefix).unwrap_or_default()
    }

    fn texts(&self, wanted: impl Fn(&Kind) -> bool) -> Vec<&str> {
        let blocks = self.blocks.iter().filter(|block| wanted(&block.kind));
        blocks.map(|block| block.text.as_str()).collect()
    }
}

pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}
