//! Runs the user's hooks, with Claude Code's protocol. `docs/reference/hooks.md` states it.
//!
//! Hooks run one after another, in the workflow's order. A guard (`on_error: deny`) lets a tool
//! call through only if it saw the whole call and gave an answer. No failure is silent: what does
//! not block becomes a warning. Without a matching hook nothing at all happens.

mod command;
mod dialect;
mod input;
mod payload;
mod reply;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use orch_agents::hook::{Hook, HookEvent, OnError};
use orch_base::secrets::Masker;
use orch_base::text::{clip, one_line};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;
use tokio::task::{JoinError, spawn_blocking};
use tokio_util::sync::CancellationToken;

use self::dialect::View;
pub use self::input::{HookInput, Source};
use self::payload::{Payload, shorten};
use self::reply::Reply;

/// How long the hooks of one end event may go on after a cancellation. Three such events follow
/// each other, and GitHub Actions kills a cancelled step after ten seconds.
const LAST_CHANCE: Duration = Duration::from_millis(1500);

/// The most that one event's hooks tell a model, as a reason and again as context.
const TOLD_BYTES: usize = 10_000;

/// Where hooks run, and what they are about. A run's own hooks have no task, item or session.
#[derive(Clone, Default)]
pub struct Context {
    pub project_dir: PathBuf,
    pub worktree: Option<PathBuf>,
    pub run_id: String,
    pub task: Option<String>,
    /// The item's id, such as `convert[src/a.js]`.
    pub item: Option<String>,
    pub session_id: Option<String>,
    /// The variables that hold provider keys.
    pub key_variables: Vec<String>,
    pub masker: Masker,
}

#[derive(Clone, Default)]
pub struct Runner {
    hooks: Arc<[Hook]>,
    context: Context,
}

/// The combined result of an event's hooks. Every text is masked and bounded.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Fired {
    /// Why the run, task, child, call or result must not go on; after a tool, an objection for
    /// the model. A cancellation sets it too, so look at the token before recording a refusal.
    pub blocked: Option<String>,
    /// The arguments to call the tool with instead, in orch's own spelling.
    pub updated_input: Option<Value>,
    /// For the model.
    pub context: Option<String>,
    /// For the person who runs the workflow.
    pub warnings: Vec<String>,
    /// Whether any hook was started, and so may have changed the worktree.
    pub ran: bool,
}

impl Runner {
    pub fn new(hooks: Arc<[Hook]>, context: Context) -> Self {
        Self { hooks, context }
    }

    pub fn has(&self, event: HookEvent) -> bool {
        self.hooks.iter().any(|hook| hook.event == event)
    }

    /// The hooks of an end event get a brief chance even if `cancel` has fired.
    pub async fn fire(&self, hook_input: HookInput<'_>, cancel: &CancellationToken) -> Fired {
        let mut fired = Fired::default();
        if !self.has(hook_input.event()) {
            return fired;
        }
        let given_up = async {
            cancel.cancelled().await;
            if hook_input.is_end() {
                tokio::time::sleep(LAST_CHANCE).await;
            }
        };
        let stop =
            if hook_input.is_end() { CancellationToken::new() } else { cancel.child_token() };
        {
            // Boxed, so that the futures of sessions without hooks stay small.
            let mut hooks = Box::pin(self.run_all(hook_input, &stop, &mut fired));
            tokio::select! {
                () = &mut hooks => {}
                () = given_up => {
                    stop.cancel();
                    hooks.await;
                }
            }
        }
        for text in [&mut fired.blocked, &mut fired.context].into_iter().flatten() {
            shorten(text, TOLD_BYTES);
        }
        fired
    }

    async fn run_all(
        &self,
        hook_input: HookInput<'_>,
        stop: &CancellationToken,
        fired: &mut Fired,
    ) {
        for hook in self.hooks.iter().filter(|hook| hook.event == hook_input.event()) {
            let views = match self.views(hook_input, fired.updated_input.as_ref()).await {
                Ok(views) => views,
                Err(error) => {
                    self.apply_reply(
                        hook,
                        hook_input,
                        Err(format!("got no input: {error}")),
                        stop,
                        fired,
                    );
                    continue;
                }
            };
            for view in &views {
                let heard = match self.matches(hook, hook_input, view.as_ref()) {
                    Ok(false) => continue,
                    Ok(true) => self.consult(hook, hook_input, view.as_ref(), stop, fired).await,
                    Err(problem) => Err(problem),
                };
                self.apply_reply(hook, hook_input, heard, stop, fired);
                // After a tool there is nothing left to prevent, so every hook runs.
                if fired.blocked.is_some() && hook.event != HookEvent::PostToolUse {
                    return;
                }
            }
        }
    }

    /// A hook runs once for each. An event that is about no call has the one view `None`.
    async fn views(
        &self,
        hook_input: HookInput<'_>,
        updated_input: Option<&Value>,
    ) -> Result<Vec<Option<View>>, JoinError> {
        let Some(mut call) = hook_input.call().cloned() else { return Ok(vec![None]) };
        if let Some(input) = updated_input {
            call.arguments = input.to_string();
        }
        let (event, worktree) = (hook_input.event(), self.context.cwd().to_owned());
        let views = spawn_blocking(move || dialect::views(&call, event, &worktree)).await?;
        Ok(views.into_iter().map(Some).collect())
    }

    fn matches(
        &self,
        hook: &Hook,
        hook_input: HookInput,
        view: Option<&View>,
    ) -> Result<bool, String> {
        let Some(matcher) = hook.matcher.as_deref().filter(|text| !matches!(*text, "" | "*"))
        else {
            return Ok(true);
        };
        let names = match view {
            Some(view) => view.names(),
            None => self.context.task.as_deref().into_iter().chain(hook_input.subject()).collect(),
        };
        let matcher = compiled(matcher).map_err(|error| format!("has a bad matcher: {error}"))?;
        Ok(names.into_iter().any(|name| matcher.is_match(name)))
    }

    /// An error completes the sentence "the hook ...".
    async fn consult(
        &self,
        hook: &Hook,
        hook_input: HookInput<'_>,
        view: Option<&View>,
        stop: &CancellationToken,
        fired: &mut Fired,
    ) -> Result<Reply, String> {
        let Payload { json, gap } = Payload::new(&self.context, hook_input, view);
        let is_before_tool = hook.event == HookEvent::PreToolUse;
        if let Some(gap) = gap.filter(|_| is_before_tool && hook.on_error == OnError::Deny) {
            return Err(format!("cannot judge this call, as {gap}"));
        }
        fired.ran = true;
        let ended = command::run(hook, &self.context, json, stop).await?;
        let mut reply = Reply::read(hook.event, &ended)?;
        if let (Some(input), Some(view)) = (reply.updated_input.take(), view) {
            let holds_mask = Masker::holds_mask(&Value::from(input.clone()).to_string());
            let gap = gap.or(holds_mask.then_some("it would put a secret into the call"));
            match gap.map_or_else(|| view.updated(input), Err) {
                Ok(updated) => fired.updated_input = updated.or(fired.updated_input.take()),
                Err(why) => {
                    // Whatever `on_error` says, the call must not run without the hook's rewrite.
                    fired.blocked = Some(format!("A hook's rewrite cannot be applied, as {why}."));
                    return Err(format!("gave an `updatedInput` that cannot be applied, as {why}"));
                }
            }
        }
        Ok(reply)
    }

    fn apply_reply(
        &self,
        hook: &Hook,
        hook_input: HookInput,
        heard: Result<Reply, String>,
        stop: &CancellationToken,
        fired: &mut Fired,
    ) {
        let masker = &self.context.masker;
        let (event, run) = (hook_input.workflow_name(), clip(&masker.mask(&hook.run), 60));
        let mut warn = |what: &str| {
            let what = one_line(&masker.mask(what));
            fired.warnings.push(format!("the {event} hook `{run}` {}", clip(&what, 400)));
        };
        let add = |to: &mut Option<String>, text: &str| {
            let earlier = to.take().map(|earlier| earlier + "\n").unwrap_or_default();
            *to = Some(earlier + &masker.mask(text));
        };
        match heard {
            Ok(Reply { blocked, context, message, .. }) => {
                if let Some(message) = message {
                    warn(&format!("says: {message}"));
                }
                if let Some(context) = context {
                    add(&mut fired.context, &context);
                }
                match blocked {
                    Some(reason) if hook_input.can_block() => add(&mut fired.blocked, &reason),
                    Some(reason) => warn(&format!("cannot block, and says: {reason}")),
                    None => {}
                }
            }
            Err(_) if stop.is_cancelled() && !hook_input.is_end() => {
                if hook_input.can_block() {
                    fired.blocked = Some("Cancelled before the hooks had answered.".to_owned());
                }
            }
            Err(problem) => {
                warn(&problem);
                if hook.on_error == OnError::Deny
                    && hook_input.can_block()
                    && fired.blocked.is_none()
                {
                    add(&mut fired.blocked, &format!("The {event} hook {problem}"));
                }
            }
        }
    }
}

impl Context {
    fn cwd(&self) -> &std::path::Path {
        self.worktree.as_ref().unwrap_or(&self.project_dir)
    }
}

/// All sessions have the same few matchers, so each is compiled once.
fn compiled(matcher: &str) -> Result<Arc<Regex>, regex::Error> {
    static MATCHERS: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
    let mut matchers = MATCHERS.lock();
    if let Some(regex) = matchers.get(matcher) {
        return Ok(Arc::clone(regex));
    }
    let regex = Arc::new(Regex::new(&format!("^(?:{matcher})$"))?);
    matchers.insert(matcher.to_owned(), Arc::clone(&regex));
    Ok(regex)
}
