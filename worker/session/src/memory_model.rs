//! Calls the model that maintains memory notes: outside any session, but metered like one.

use orch_agents::failure::Failure;
use orch_agents::message::{Message, Stop};
use orch_agents::model::Model;
use orch_protocol::frame::frame;
use orch_protocol::link::{Link, Record};
use orch_providers::metered::{BilledReply, MeteredClient, ModelCall};
use orch_providers::{Purpose, Reply, Request};
use tokio_util::sync::CancellationToken;

use crate::context::meter::{Meter, request_size};
use crate::context::window::{USUAL_OUTPUT_LIMIT, Window};

#[derive(Clone, Copy)]
pub struct MemoryModel<'a> {
    pub model: &'a Model,
    pub client: &'a MeteredClient,
    pub link: &'a Link,
    pub session_id: &'a str,
    pub cancel: &'a CancellationToken,
}

pub struct Written {
    pub text: String,
    /// Whether the reply ended normally, and was not cut off or refused.
    pub is_whole: bool,
}

impl MemoryModel<'_> {
    /// How many bytes of material one request may carry.
    pub fn room(&self) -> usize {
        Window::of(self.model).bytes(40).min(96_000)
    }

    /// `material` is pairs of tag and text. `keep` gets the reply before it is settled, so a crash
    /// between the two leaves a request flagged as unreported, and does not pay for it twice.
    pub async fn ask<T>(
        &self,
        instructions: &str,
        material: &[(&str, &str)],
        output_tokens: u32,
        keep: impl AsyncFnOnce(Written) -> T,
    ) -> Result<T, Failure> {
        let frames: Vec<_> = material.iter().map(|(tag, text)| frame(tag, text)).collect();
        let request = Request {
            system: instructions,
            tools: &[],
            messages: &[Message::User { text: frames.join("\n\n") }],
            shared_messages: 0,
            effort: None,
            session_id: self.session_id,
            purpose: Purpose::Memory,
        };
        let prepared = self.client.prepare(self.model, request)?;
        let prompt_tokens = Meter::default().read(request_size(&prepared));
        // The extra room is for a model that reasons first.
        let wanted = output_tokens.max(USUAL_OUTPUT_LIMIT);
        let ask = ModelCall {
            model: self.model,
            prepared: &prepared,
            prompt_tokens,
            output_limit: Window::of(self.model).output_limit(wanted, prompt_tokens.estimate),
            output_floor: output_tokens,
            prefix: None,
        };
        let billed = self.client.ask(self.link, ask, self.cancel, self.cancel).await;
        let BilledReply { reply: Reply { turn, stop, .. }, settlement, .. } =
            billed.map_err(|error| error.into_failure(&self.model.id))?;
        let is_void = matches!(stop, Stop::Refused | Stop::Discard);
        let text = if is_void { String::new() } else { turn.answer().to_owned() };
        let kept = keep(Written { text, is_whole: stop == Stop::Done }).await;
        self.link.record(Record { settlement: Some(settlement), ..Record::default() }).await?;
        Ok(kept)
    }
}
