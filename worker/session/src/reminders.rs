//! What orch tells a model between turns. Each reminder is an entry, so it is delivered once.

use orch_agents::failure::Failure;
use orch_agents::tool::Tool;
use orch_process::shell::Shell;
use orch_protocol::transcript::{Entry, Topic};

use super::{Session, storage_failure};

impl Session<'_> {
    /// Adds all that is due before the next request.
    pub(super) async fn remind(&mut self) -> Result<(), Failure> {
        if let Some(correction) = self.journal.state().loop_guard.correction.clone() {
            self.tell(Topic::Correction, &correction);
        }
        let jobs = self.toolbox.shell().map(Shell::take_notices).unwrap_or_default();
        self.pass_on(Topic::Job, jobs).await?;
        self.pass_on(Topic::NewErrors, self.toolbox.take_new_errors()).await?;
        self.announce_children().await?;
        self.warn_of_budget();
        self.warn_of_turns();
        Ok(())
    }

    async fn pass_on(&mut self, topic: Topic, notices: Vec<String>) -> Result<(), Failure> {
        if !notices.is_empty() {
            let shown = self.outputs.show(notices.join("\n"), self.window.turn_output() / 2);
            self.tell(topic, &shown.await.map_err(storage_failure)?);
            // A notice is returned only once, so it must be stored now.
            self.journal.flush().await?;
        }
        Ok(())
    }

    /// Delivers the rules that govern `paths` and have not been given yet.
    pub(super) fn deliver_rules(&mut self, paths: &[String]) {
        for rule in self.spec.guidance.rules_for(paths) {
            if !self.journal.state().has_rules(&rule.source) {
                self.tell(Topic::Rules(rule.source.clone()), &rule.text);
            }
        }
    }

    /// Tells a resumed session that its background jobs are gone.
    pub(super) fn report_lost_jobs(&mut self) {
        let state = self.journal.state();
        if !state.jobs.is_empty() && state.ending.is_none() {
            let text = format!(
                "This session was interrupted, and its background jobs are gone: {}. Whether they \
                 finished is unknown. Start them again if you still need them.",
                state.jobs.join(", ")
            );
            self.tell(Topic::JobsLost, &text);
        }
    }

    fn warn_of_budget(&mut self) {
        let Some(receipt) = self.journal.receipt() else { return };
        let is_old = std::mem::take(&mut self.has_old_budget_warning);
        if receipt.budget_is_low && !self.journal.state().warned.budget {
            let text = format!("The budget will pay for only a few more turns. {}", wrap_up());
            self.tell(Topic::BudgetLow, &text);
        } else if is_old && !receipt.budget_is_low {
            self.tell(Topic::BudgetRaised, "There is money again: carry on with the whole task.");
        }
    }

    fn warn_of_turns(&mut self) {
        let state = self.journal.state();
        let left = self.spec.max_turns.saturating_sub(state.turns_used());
        let few = (self.spec.max_turns / 10).clamp(2, 5);
        if left <= few && state.turns_used() > 0 && !state.warned.turns {
            self.tell(
                Topic::TurnsLow,
                &format!("Turns left, this one included: {left}. {}", wrap_up()),
            );
        }
    }

    pub(super) fn tell(&mut self, topic: Topic, text: &str) {
        self.journal.append(Entry::Reminder { topic, text: self.masker.mask(text).into_owned() });
    }
}

fn wrap_up() -> String {
    format!(
        "Finish what matters most and hand in what you have with {}, saying what is left undone.",
        Tool::SubmitResult
    )
}
