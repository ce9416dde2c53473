//! The event loop's end of the link: turns calls into inputs, and routes each answer to its caller.

use std::collections::HashMap;

use orch_agents::failure::Failure;
use orch_core::effect::{Answer, CallId, Input, Message};
use orch_protocol::link::{Call, Caller, ChildReport, Grant, Link, Recall, Receipt};
use tokio::sync::{mpsc, oneshot};

type Reply<T> = oneshot::Sender<Result<T, Failure>>;

pub(super) struct Calls {
    sender: mpsc::UnboundedSender<(Caller, Call)>,
    receiver: mpsc::UnboundedReceiver<(Caller, Call)>,
    arrived: Vec<(Caller, Call)>,
    unanswered: HashMap<CallId, Pending>,
    count: u64,
}

/// A call to the memory, which the coordinator does not see.
pub(super) struct Lookup {
    pub recall: Recall,
    pub link: Link,
    pub reply: Reply<Result<String, String>>,
}

enum Pending {
    Grant(Reply<Grant>),
    Receipt(Reply<Receipt>),
    Children(Reply<Result<Vec<ChildReport>, String>>),
}

impl Calls {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver, arrived: Vec::new(), unanswered: HashMap::new(), count: 0 }
    }

    pub(super) fn link(&self, caller: Caller) -> Link {
        Link::new(caller, self.sender.clone())
    }

    /// Waits until there is a call to take.
    pub(super) async fn arrival(&mut self) {
        self.arrived.extend(self.receiver.recv().await);
    }

    /// The new and the withdrawn calls, as inputs. Those to the memory go to `look_up`.
    pub(super) fn take(&mut self, mut look_up: impl FnMut(Lookup)) -> Vec<Input> {
        let withdrawn = self.unanswered.extract_if(|_, pending| match pending {
            Pending::Grant(reply) => reply.is_closed(),
            Pending::Children(reply) => reply.is_closed(),
            Pending::Receipt(_) => false,
        });
        let mut inputs: Vec<_> = withdrawn.map(|(call, _)| Input::Withdrawn(call)).collect();
        let queued = std::iter::from_fn(|| self.receiver.try_recv().ok());
        for (caller, call) in self.arrived.drain(..).chain(queued) {
            let (message, pending) = match call {
                Call::Reserve(it, reply) => (Message::Reserve(it), Pending::Grant(reply)),
                Call::Record(it, reply) => (Message::Record(it), Pending::Receipt(reply)),
                Call::Delegate(it, reply) => (Message::Delegate(it), Pending::Children(reply)),
                Call::Recall(recall, reply) => {
                    look_up(Lookup { recall, link: Link::new(caller, self.sender.clone()), reply });
                    continue;
                }
            };
            self.count += 1;
            self.unanswered.insert(CallId(self.count), pending);
            inputs.push(Input::Call(CallId(self.count), caller, message));
        }
        inputs
    }

    /// Delivers an answer. Returns [`Input::Unsent`] for a grant whose caller has gone.
    pub(super) fn answer(&mut self, call: CallId, answer: Answer) -> Option<Input> {
        match (self.unanswered.remove(&call), answer) {
            (Some(Pending::Grant(reply)), Answer::Grant(grant)) => {
                return reply.send(Ok(grant)).err().map(|_| Input::Unsent(grant.request));
            }
            (_, Answer::Grant(grant)) => return Some(Input::Unsent(grant.request)),
            (Some(Pending::Receipt(reply)), Answer::Receipt(it)) => drop(reply.send(Ok(it))),
            (Some(Pending::Children(reply)), Answer::Children(it)) => drop(reply.send(Ok(it))),
            (Some(Pending::Grant(reply)), Answer::Refusal(why)) => drop(reply.send(Err(why))),
            (Some(Pending::Receipt(reply)), Answer::Refusal(why)) => drop(reply.send(Err(why))),
            (Some(Pending::Children(reply)), Answer::Refusal(why)) => drop(reply.send(Err(why))),
            _ => {}
        }
        None
    }
}
