//! OpenAI Chat Completions, and its variants on compatible servers.

mod reply;
mod request;

use orch_agents::provider::Dialect;

use super::wire::Protocol;

/// The field of a native turn that holds the assistant message.
const NATIVE: &str = "message";

pub(super) const PROTOCOL: Protocol = Protocol {
    path: &["chat", "completions"],
    encode: request::encode,
    limit_fields,
    assembler: |_, _| Box::<reply::Chunks>::default(),
};

fn limit_fields(dialect: Dialect) -> &'static [&'static [&'static str]] {
    const OLD: &str = "max_tokens";
    const NEW: &str = "max_completion_tokens";
    match dialect {
        Dialect::Openai
        | Dialect::Azure
        | Dialect::Bedrock
        | Dialect::Xai
        | Dialect::Openrouter => &[&[NEW]],
        Dialect::Anthropic
        | Dialect::Gemini
        | Dialect::Vertex
        | Dialect::Deepseek
        | Dialect::Ollama => &[&[OLD]],
        // A server may ignore a name that it does not know, so send both until it rejects one.
        Dialect::Compatible | Dialect::Script => &[&[OLD, NEW], &[OLD], &[NEW]],
    }
}
