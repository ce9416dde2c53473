//! Budgeting and cost recording for one caller outside a workflow, such as `orch replay`.

use std::time::Instant;

use orch_agents::model::Model;
use orch_agents::usage::{Cap, Charge};
use orch_protocol::link::Caller;

use crate::effect::{Answer, Effect, Input, Message};
use crate::journal::Journal;
use crate::requests::Requests;
use crate::scheduler::ItemKey;
use crate::state::{Item, RunState};

pub struct Standalone {
    journal: Journal,
    requests: Requests,
    caller: Caller,
    wakeup: Option<Instant>,
}

impl Standalone {
    /// Its requests go to `model`, and count against the run's cap and the `cap` of `item`.
    pub fn new(state: RunState, item: &Item, cap: Cap, model: &Model, now: Instant) -> Self {
        let mut journal = Journal::new(state);
        let mut requests = Requests::new(journal.state(), fastrand::Rng::with_seed(0));
        requests.add_model(&mut journal, now, model);
        let (state, (task, index)) = (journal.state(), item.position);
        let key = ItemKey { task, index };
        requests.budget.open(key, cap, state.taken_with_children(&item.id));
        let session = state.session_of(item).map_or("", |session| &session.id);
        let caller = requests.connect(key, &item.id, session);
        Self { journal, requests, caller, wakeup: None }
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    pub fn state(&self) -> &RunState {
        self.journal.state()
    }

    pub fn next_wakeup(&self) -> Option<Instant> {
        self.wakeup
    }

    /// As [`crate::Coordinator::step`], but it only writes and answers.
    pub fn step(&mut self, now: Instant, inputs: Vec<Input>) -> Vec<Effect> {
        let Self { journal, requests, .. } = self;
        let mut effects = Vec::new();
        for input in inputs {
            match input {
                Input::Call(call, caller, Message::Reserve(it)) => {
                    requests.enqueue(call, caller, it)
                }
                Input::Call(call, caller, Message::Record(it)) => {
                    requests.record(journal, now, (call, caller), it);
                }
                Input::Call(call, _, Message::Delegate(_)) => {
                    let mistake = Err("this session has no agents".into());
                    journal.schedule(Effect::Answer(call, Answer::Children(mistake)));
                }
                Input::Withdrawn(call) => requests.withdraw(call),
                Input::Unsent(request) => requests.abandon(journal, now, request, Charge::Free),
                Input::Written(written) => effects.extend(requests.release(journal, now, &written)),
                _ => {}
            }
        }
        self.wakeup = requests.serve(journal, now).backlog.eases_at;
        effects.extend(journal.flush());
        effects
    }
}
