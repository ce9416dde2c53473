//! Shows a run as it goes: a live panel on a terminal, plain lines anywhere else.

use orch_agents::model::ModelId;
use orch_agents::price::ServiceTier;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use orch_agents::failure::Failure;
use orch_base::text::plural;
use orch_core::event::RunEvent;
use orch_core::state::RunState;
use orch_core::status::Status;

use crate::events::Stamped;
use crate::report::{self, Forecast};
use crate::terminal::{self, BOLD, DIM, LIVE, STDERR_HAS_COLOR, headline, styled};
use orch_protocol::link::Phase;

const PANEL_ROWS: usize = 10;
const REDRAW: Duration = Duration::from_millis(250);
/// Some CI systems kill a job that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(30);

struct Running {
    since: Instant,
    requests: usize,
    phase: Phase,
}

pub(crate) struct Progress {
    panel: Option<ProgressBar>,
    started: Instant,
    shown: Instant,
    running: BTreeMap<String, Running>,
    /// Waits for budget come and go with each request, so only the first gets a line.
    has_shown_a_wait: bool,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
        let is_watched = io::stderr().is_terminal() && !is_dumb && std::env::var_os("CI").is_none();
        let panel = is_watched.then(|| {
            let style = ProgressStyle::with_template("{msg}");
            let panel = ProgressBar::no_length().with_style(style.expect("the template is valid"));
            LIVE.get_or_init(|| panel).clone()
        });
        Self {
            panel,
            started: Instant::now(),
            shown: Instant::now(),
            running: BTreeMap::new(),
            has_shown_a_wait: false,
        }
    }

    pub(crate) fn show(&mut self, events: &[Stamped], state: &RunState) {
        let has_ended = |it: &&Stamped| matches!(it.event, RunEvent::TaskEnded { .. });
        // `state` already includes the whole batch, so subtract the endings not yet shown.
        let mut to_come = events.iter().filter(has_ended).count();
        let mut lines = Vec::new();
        for Stamped { event, run_id, .. } in events {
            match event {
                RunEvent::TaskEnded { id, error, replayed, .. } => {
                    to_come -= 1;
                    let has_run = self.running.remove(id).is_some();
                    let has_failed = Status::after(error.as_ref()) == Status::Failed;
                    if has_run || has_failed && !replayed {
                        let done = (state.items.len() - state.open_items).saturating_sub(to_come);
                        lines.push(ending(state, id, error.as_ref(), done));
                    }
                }
                event => lines.extend(self.line(event, run_id, state)),
            }
        }
        if !lines.is_empty() {
            terminal::note(lines.join("\n"));
        }
    }

    fn line(&mut self, event: &RunEvent, run_id: &str, state: &RunState) -> Option<String> {
        let warning = |text: String| {
            Some(format!("{} {}", styled(terminal::WARY, "warning:"), terminal::sanitize(&text)))
        };
        match event {
            RunEvent::RunStarted { name, resumed } => {
                let verb = if *resumed { "Resuming" } else { "Running" };
                let (name, base) = (styled(BOLD, headline(name, 60)), state.info.base.short());
                let tonight = state
                    .info
                    .nights
                    .cap
                    .map(|cap| format!(", of which {cap} this time"))
                    .unwrap_or_default();
                Some(format!(
                    "{verb} {name} on {base} as {run_id}, budget: {}{tonight}",
                    state.info.cap
                ))
            }
            RunEvent::TaskStarted { id, .. } => {
                self.running.insert(
                    id.clone(),
                    Running { since: Instant::now(), requests: 0, phase: Phase::Work },
                );
                self.panel
                    .is_none()
                    .then(|| format!("{} {}", styled(DIM, "started"), headline(id, 200)))
            }
            RunEvent::TaskPhase { id, phase } => {
                self.running.entry(id.clone()).and_modify(|it| it.phase = *phase);
                let is_news = match phase {
                    Phase::WaitingForBudget => !std::mem::replace(&mut self.has_shown_a_wait, true),
                    _ => self.panel.is_none(),
                };
                doing(*phase).filter(|_| is_news).map(|doing| {
                    format!("{} {}", styled(DIM, format!("{doing}:")), headline(id, 200))
                })
            }
            RunEvent::RequestSettled { id, .. } => {
                self.running.get_mut(id)?.requests += 1;
                None
            }
            RunEvent::MergeAdvanced { id, message } => {
                let (id, message) = (headline(id, 200), headline(message, 200));
                Some(format!("{} {id}: {message}", styled(DIM, "merging")))
            }
            RunEvent::ProviderPaused { provider, cause } => {
                warning(format!("`{provider}` is down, so its tasks are paused: {cause}"))
            }
            RunEvent::ProviderResumed { provider } => Some(format!("`{provider}` is back")),
            RunEvent::FallbackStarted { model, service_tier, fallback, fallback_tier, cause } => {
                let (from, to) = (route(model, *service_tier), route(fallback, *fallback_tier));
                warning(format!("{from} keeps failing, so its work goes to {to}: {cause}"))
            }
            RunEvent::FallbackEnded { model, service_tier } => {
                Some(format!("{} is back, and work returns to it", route(model, *service_tier)))
            }
            RunEvent::Warning { message } => warning(message.clone()),
            RunEvent::RunStopping { cause } => {
                Some(format!("Stopping and saving work: {}", terminal::sanitize(&cause.message)))
            }
            RunEvent::TaskEnded { .. } | RunEvent::RunEnded { .. } => None,
        }
    }

    pub(crate) fn tick(&mut self, state: &RunState) {
        if self.shown.elapsed() < if self.panel.is_some() { REDRAW } else { HEARTBEAT } {
            return;
        }
        self.shown = Instant::now();
        let standing = self.standing(state);
        let Some(panel) = &self.panel else { return terminal::note(standing) };
        let mut running: Vec<_> = self.running.iter().collect();
        running.sort_by_key(|(_, running)| running.since);
        let mut text = styled(BOLD, standing);
        for (id, Running { since, requests, phase }) in running.iter().take(PANEL_ROWS) {
            let cost = state.usage_of(id).map(|usage| format!(", {}", usage.totals.cost()));
            let (time, requests) =
                (terminal::duration(since.elapsed()), plural(*requests, "request"));
            let doing = doing(*phase).map(|doing| format!(", {doing}")).unwrap_or_default();
            let details =
                styled(DIM, format!("{time}, {requests}{}{doing}", cost.unwrap_or_default()));
            text += &format!("\n  {}  {details}", headline(id, 48));
        }
        if running.len() > PANEL_ROWS {
            text += &styled(DIM, format!("\n  and {} more", running.len() - PANEL_ROWS));
        }
        panel.set_message(match *STDERR_HAS_COLOR {
            true => text,
            false => anstream::adapter::strip_str(&text).to_string(),
        });
    }

    fn standing(&self, state: &RunState) -> String {
        let (total, running) = (state.items.len(), self.running.len());
        let forecast = Forecast::of(state).map(|forecast| format!(", forecast {forecast}"));
        format!(
            "{}: {} of {total} done, {running} running, spent {}{}",
            terminal::duration(self.started.elapsed()),
            total - state.open_items,
            report::spent_of_cap(state),
            forecast.unwrap_or_default(),
        )
    }

    pub(crate) fn finish(&self) {
        if let Some(panel) = &self.panel {
            panel.finish_and_clear();
        }
    }
}

fn route(model: &ModelId, tier: ServiceTier) -> String {
    let tier = tier.rates().map(|tier| format!(" at the {tier} tier")).unwrap_or_default();
    format!("`{model}`{tier}")
}

fn doing(phase: Phase) -> Option<&'static str> {
    match phase {
        Phase::Work => None,
        Phase::Setup => Some("running setup"),
        Phase::Verify => Some("verifying"),
        Phase::WaitingForBudget => Some("waiting for budget"),
    }
}

fn ending(state: &RunState, id: &str, error: Option<&Failure>, done: usize) -> String {
    let status = Status::after(error);
    let time =
        state.sessions.get(id).map(|it| terminal::duration(Duration::from_millis(it.duration_ms)));
    let cost = state.usage_of(id).map(|usage| usage.totals.cost().to_string());
    let details = time.into_iter().chain(cost).collect::<Vec<_>>().join(", ");
    let reason = error.map(|error| format!(": {}", headline(&error.message, 200)));
    format!(
        "{} {} {} {}{}",
        styled(DIM, format!("[{done}/{}]", state.items.len())),
        styled(terminal::style_of(status), status),
        headline(id, 200),
        styled(DIM, details),
        reason.unwrap_or_default(),
    )
}
