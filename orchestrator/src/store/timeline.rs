//! When items ran and money was spent, from a run's stored events.
//!
//! Times are milliseconds of running: the pause before a resume takes no time.

use std::collections::HashMap;

use jiff::Timestamp;
use orch_agents::money::Ticks;
use orch_agents::usage::Charge;
use orch_protocol::link::Phase;
use serde::Deserialize;

use super::{Store, json_at};
use crate::error::Error;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Timeline {
    pub(crate) duration_ms: u64,
    /// When each resume began.
    pub(crate) resumes: Vec<u64>,
    /// By item, the intervals in which it ran.
    pub(crate) spans: HashMap<String, Vec<(u64, u64)>>,
    /// By item, the intervals that went to something other than its own work.
    pub(crate) phases: HashMap<String, Vec<(Phase, u64, u64)>>,
    /// The known cost so far, after each request.
    pub(crate) spending: Vec<(u64, Ticks)>,
}

#[derive(Deserialize)]
struct Stored {
    time: Timestamp,
    #[serde(flatten)]
    event: Event,
}

/// What a timeline needs of a [`orch_core::event::RunEvent`].
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    RunStarted,
    TaskStarted {
        id: String,
    },
    TaskPhase {
        id: String,
        phase: Phase,
    },
    TaskEnded {
        id: String,
    },
    RequestSettled {
        charge: Charge,
    },
    #[serde(other)]
    Other,
}

impl Store {
    pub(crate) fn timeline(&self) -> Result<Timeline, Error> {
        self.read(|store| {
            let mut reader = Reader::default();
            store.each("SELECT event FROM events ORDER BY id", [], |row| {
                reader.take(json_at(row, 0)?);
                Ok(())
            })?;
            reader.end_open_spans();
            Ok(reader.timeline)
        })
    }
}

#[derive(Default)]
struct Reader {
    timeline: Timeline,
    /// When the current invocation began, by the clock and in running time.
    origin: Option<(Timestamp, u64)>,
    open: HashMap<String, u64>,
    open_phases: HashMap<String, (Phase, u64)>,
    spent: Ticks,
}

impl Reader {
    fn take(&mut self, Stored { time, event }: Stored) {
        if matches!(event, Event::RunStarted) && self.origin.take().is_some() {
            self.end_open_spans();
            self.timeline.resumes.push(self.timeline.duration_ms);
        }
        let (began, offset) = *self.origin.get_or_insert((time, self.timeline.duration_ms));
        // A clock may be set back.
        let since = u64::try_from(time.as_millisecond() - began.as_millisecond()).unwrap_or(0);
        let now = self.timeline.duration_ms.max(offset + since);
        self.timeline.duration_ms = now;
        if let Event::TaskStarted { id } | Event::TaskPhase { id, .. } | Event::TaskEnded { id } =
            &event
            && let Some((id, (phase, start))) = self.open_phases.remove_entry(id)
        {
            self.timeline.phases.entry(id).or_default().push((phase, start, now));
        }
        match event {
            Event::TaskPhase { phase: Phase::Work, .. } => {}
            Event::TaskPhase { id, phase } => _ = self.open_phases.insert(id, (phase, now)),
            Event::TaskStarted { id } => _ = self.open.entry(id).or_insert(now),
            Event::TaskEnded { id } => {
                if let Some(start) = self.open.remove(&id) {
                    self.timeline.spans.entry(id).or_default().push((start, now));
                }
            }
            Event::RequestSettled {
                charge:
                    Charge::Reported { cost: Some(cost), .. }
                    | Charge::Unreported { at_least: cost, .. },
            } => {
                self.spent += cost;
                self.timeline.spending.push((now, self.spent));
            }
            Event::RunStarted | Event::RequestSettled { .. } | Event::Other => {}
        }
    }

    /// Ends the spans that a killed orch left open, at the time of its last event.
    fn end_open_spans(&mut self) {
        for (id, (phase, start)) in self.open_phases.drain() {
            self.timeline.phases.entry(id).or_default().push((
                phase,
                start,
                self.timeline.duration_ms,
            ));
        }
        for (id, start) in self.open.drain() {
            self.timeline.spans.entry(id).or_default().push((start, self.timeline.duration_ms));
        }
    }
}

#[cfg(test)]
mod tests {
    use orch_agents::usage::Tokens;
    use orch_core::event::RunEvent;
    use orch_core::status::Status;
    use serde_json::json;

    use super::*;
    use crate::events::Stamped;

    #[test]
    fn a_killed_run_goes_on_where_it_stopped() {
        let begin = |resumed| RunEvent::RunStarted { name: "w".into(), resumed };
        let start = || RunEvent::TaskStarted { id: "t".into(), session_id: "s".into() };
        let charge = Charge::Reported { tokens: Tokens::default(), cost: Some(Ticks::new(7)) };
        let pay =
            || RunEvent::RequestSettled { id: "t".into(), model: "a/b".parse().unwrap(), charge };
        let (id, status) = ("t".to_owned(), Status::Succeeded);
        let mut reader = Reader::default();
        for (second, event) in [
            (100, begin(false)),
            (101, start()),
            (102, RunEvent::TaskPhase { id: "t".into(), phase: Phase::Verify }),
            (103, pay()),
            (900, begin(true)),
            (901, start()),
            (850, pay()),
            (902, RunEvent::TaskEnded { id, status, error: None, replayed: false }),
            (903, RunEvent::RunEnded { status }),
        ] {
            let time = Timestamp::from_second(second).unwrap();
            let stored = json!(Stamped { time, run_id: "r".into(), event });
            reader.take(serde_json::from_value(stored).unwrap());
        }
        let expected = Timeline {
            duration_ms: 6000,
            resumes: vec![3000],
            spans: [("t".to_owned(), vec![(1000, 3000), (4000, 5000)])].into(),
            phases: [("t".to_owned(), vec![(Phase::Verify, 2000, 3000)])].into(),
            spending: vec![(3000, Ticks::new(7)), (4000, Ticks::new(14))],
        };
        assert_eq!(reader.timeline, expected);
    }
}
