//! A program that takes one message on its standard input, reports events, and exits.

use orch_agents::failure::Failure;
use orch_protocol::transcript::EngineConversation;
use serde_json::Value;

use super::child::Child;

/// What differs between such programs.
pub(super) struct Protocol {
    /// The last arguments, for a new conversation or for the one with this id.
    pub arguments: fn(Option<&str>) -> Vec<&str>,
    pub read: fn(&Value) -> Option<Event<'_>>,
}

pub(super) enum Event<'a> {
    /// The conversation has this id.
    Started(&'a str),
    /// What the agent said last. More may follow.
    Message(&'a str),
    Completed,
    /// With the last message.
    Answered(&'a str),
    Failed(String),
}

pub(super) struct Headless(&'static Protocol);

impl Headless {
    pub(super) fn new(protocol: &'static Protocol) -> Self {
        Self(protocol)
    }

    pub(super) async fn send(
        &self,
        child: &mut Child<'_>,
        earlier: Option<&EngineConversation>,
        message: &str,
    ) -> Result<String, Failure> {
        let earlier = earlier.map(|conversation| conversation.id.as_str());
        child.start(&(self.0.arguments)(earlier)).await?;
        child.write(message).await;
        child.close_input();
        while let Some(event) = child.next().await {
            match (self.0.read)(&event) {
                Some(Event::Started(id)) if earlier.is_none_or(|earlier| earlier == id) => {
                    return Ok(id.to_owned());
                }
                Some(Event::Started(_)) => return Err(child.fail("has not kept it").await),
                Some(Event::Failed(cause)) => {
                    return Err(child.fail(format!("failed: {cause}")).await);
                }
                _ => {}
            }
        }
        Err(child.died().await)
    }

    /// Reads until the program exits, since it stores the end of its conversation last.
    pub(super) async fn answer(&self, child: &mut Child<'_>) -> Result<String, Failure> {
        let (mut message, mut ending) = (String::new(), None);
        while let Some(event) = child.next().await {
            match (self.0.read)(&event) {
                Some(Event::Message(text)) => text.clone_into(&mut message),
                Some(Event::Completed) => ending = Some(Ok(message.clone())),
                Some(Event::Answered(text)) => ending = Some(Ok(text.to_owned())),
                Some(Event::Failed(cause)) => ending = Some(Err(cause)),
                Some(Event::Started(_)) | None => {}
            }
        }
        match ending {
            Some(Ok(message)) => {
                child.stop().await;
                Ok(message)
            }
            Some(Err(cause)) => Err(child.fail(format!("failed: {cause}")).await),
            None => Err(child.died().await),
        }
    }
}
