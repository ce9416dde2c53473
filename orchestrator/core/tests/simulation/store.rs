//! A model of the store: the same tables, read back in the same order, on a disk that can fill.

use std::collections::{BTreeMap, HashMap};

use orch_agents::usage::Charge;
use orch_core::state::{Change, Item, Request, RunInfo, RunState, Session};
use orch_protocol::link::RequestId;

use crate::worker::{Progress, Step};

#[derive(Default)]
pub(crate) struct Store {
    pub(crate) info: Option<RunInfo>,
    /// Each row, with the number of its last write, which is the order of SQLite's row ids.
    items: HashMap<String, (u64, Item)>,
    pub(crate) sessions: HashMap<String, (u64, Session)>,
    pub(crate) requests: BTreeMap<RequestId, (Request, Option<Charge>)>,
    /// By session, what its entries add up to.
    transcripts: HashMap<String, Progress>,
    writes: u64,
}

impl Store {
    pub(crate) fn write(&mut self, change: Change) {
        self.writes += 1;
        match change {
            Change::Info(info) => self.info = Some(*info),
            Change::Item(item) => drop(self.items.insert(item.id.clone(), (self.writes, item))),
            Change::RemoveItem(id) => drop(self.items.remove(&id)),
            Change::Session(it) => drop(self.sessions.insert(it.id.clone(), (self.writes, *it))),
            Change::Entry { session, entry } => {
                self.transcripts.entry(session).or_default().apply(&Step::of(&entry));
            }
            Change::Reserved(id, request) => {
                assert!(self.requests.insert(id, (request, None)).is_none(), "{id:?} exists");
            }
            Change::Settled(id, charge) => {
                self.requests.entry(id).and_modify(|(_, it)| *it = it.or(Some(charge)));
            }
        }
    }

    pub(crate) fn progress(&self, session: &str) -> Progress {
        self.transcripts.get(session).cloned().unwrap_or_default()
    }

    pub(crate) fn replies(&self, session: &str) -> u32 {
        self.transcripts.get(session).map_or(0, |it| it.replies)
    }

    pub(crate) fn state(&self) -> RunState {
        let mut state = RunState::new(self.info.clone().unwrap());
        let mut items = Vec::from_iter(self.items.values());
        items.sort_unstable_by_key(|(written, _)| *written);
        items.into_iter().for_each(|(_, item)| state.apply(&Change::Item(item.clone())));
        let mut sessions = Vec::from_iter(self.sessions.values());
        sessions.sort_unstable_by_key(|(written, session)| (session.number, *written));
        sessions.into_iter().for_each(|(_, it)| state.apply(&Change::Session(it.clone().into())));
        for (id, (request, charge)) in &self.requests {
            state.apply(&Change::Reserved(*id, request.clone()));
            charge.iter().for_each(|charge| state.apply(&Change::Settled(*id, *charge)));
        }
        state
    }
}
