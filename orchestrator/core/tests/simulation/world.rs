//! Everything that outlasts an invocation.

use std::fmt;
use std::time::{Duration, Instant};

use crate::choices::Choices;
use crate::coverage::Coverage;
use crate::git::Git;
use crate::invariants::{Bill, Work};
use crate::provider::Provider;
use crate::store::Store;
use crate::workflow::Workflow;

pub(crate) struct World {
    pub(crate) choices: Choices,
    pub(crate) now: Instant,
    pub(crate) workflow: Workflow,
    pub(crate) git: Git,
    pub(crate) store: Store,
    pub(crate) provider: Provider,
    pub(crate) bill: Bill,
    pub(crate) work: Work,
    pub(crate) coverage: Coverage,
    origin: Instant,
    trace: Option<Vec<String>>,
}

impl World {
    pub(crate) fn new(mut choices: Choices) -> Self {
        let (workflow, git) = (Workflow::generate(&mut choices), Git::new(&mut choices));
        let (store, provider, bill, work, coverage) = Default::default();
        let (origin, trace) = (Instant::now(), None);
        Self {
            choices,
            now: origin,
            workflow,
            git,
            store,
            provider,
            bill,
            work,
            coverage,
            origin,
            trace,
        }
    }

    pub(crate) fn with_trace(self) -> Self {
        Self { trace: Some(Vec::new()), ..self }
    }

    pub(crate) fn into_trace(self) -> Vec<String> {
        self.trace.unwrap_or_default()
    }

    /// Formats nothing unless there is a trace.
    pub(crate) fn trace(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            let time: Duration = self.now - self.origin;
            trace.push(format!("{:8.3} {line}", time.as_secs_f64()));
        }
    }
}
