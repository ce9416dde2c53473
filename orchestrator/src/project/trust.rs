//! Decides which commit a run's configuration comes from, and keeps the checkout from bypassing it.
//!
//! Hooks and MCP servers run outside the sandbox, and rules instruct the agents. So a pull or merge
//! request must supply none of them for its own run.

use std::path::{Path, PathBuf};

use orch_agents::checkout::{CHECKOUT_VARIABLE, UntrustedCheckout};
use orch_agents::settings::McpTransport;
use orch_base::git::CommitId;
use orch_git::Repository;
use orch_workflows::Plan;

use super::{files, target};
use crate::dirs::Dirs;
use crate::error::{Error, OrError};
use crate::terminal;

/// For `--config-from`: the files of the checkout as they are. No ref can have this name.
pub(crate) const CHECKOUT: &str = ".";

/// `None` if the checkout is trusted. `start` is the commit that the run starts from.
pub(crate) async fn commit(
    repository: &Repository,
    config_from: Option<&str>,
    start: &CommitId,
) -> Result<Option<CommitId>, Error> {
    match (config_from, target::of_request()) {
        (Some(CHECKOUT), _) | (None, None) => Ok(None),
        (Some(revision), _) => Ok(Some(repository.resolve(revision).await?)),
        (None, Some(target)) => {
            let tip = tip_of(repository, &target, start).await?;
            terminal::note(format!(
                "This is a pull or merge request, so the configuration comes from {} ({}). \
                 `--config-from .` trusts the checkout instead.",
                terminal::sanitize(&target),
                tip.short()
            ));
            Ok(Some(tip))
        }
    }
}

/// Uses the tip, since a request could choose a merge base from before a guard was added.
async fn tip_of(
    repository: &Repository,
    target: &str,
    start: &CommitId,
) -> Result<CommitId, Error> {
    // In full, since a branch or a tag of the request's own may be named `origin/main`.
    let name = format!("refs/remotes/{target}");
    if let Ok(tip) = repository.resolve(&name).await {
        return Ok(tip);
    }
    // Called only because it fetches the branch.
    let search = repository.merge_base_with(&name, start).await;
    repository.resolve(&name).await.map_err(|error| {
        let why = search.map_or_else(|failure| failure.to_string(), |_| error.to_string());
        Error::new(format!("the configuration of a request comes from {target}: {why}")).hint(
            "fetch that branch, or name a trusted commit with `--config-from REF`; \
             `--config-from .` trusts the checkout",
        )
    })
}

/// For a run whose configuration comes from a commit: keeps its hooks and servers from the
/// checkout, and refuses a run in which that cannot be done.
pub(crate) async fn distrust_checkout(
    plan: &mut Plan,
    repository: &Repository,
    dirs: &Dirs,
) -> Result<(), Error> {
    let checkout = UntrustedCheckout::new(repository.root());
    let commands = commands(plan);
    if let Some((owner, _)) = commands.iter().find(|(_, text)| checkout.is_named_in(text)) {
        let root = repository.root().display();
        let hint = format!(
            "use a relative path for a script, or `${{{CHECKOUT_VARIABLE}}}` to treat the checkout \
             as data"
        );
        return Err(
            Error::new(format!("{owner} names {root}, whose files are not trusted")).hint(hint)
        );
    }
    // Node, for example, looks for modules in every folder above a script.
    if !commands.is_empty() && inside(repository, &dirs.cache)?.is_some() {
        return Err(Error::new(format!(
            "hooks, MCP servers and key commands would run below {}, and could load the untrusted files around it",
            dirs.cache.display()
        ))
        .hint("set XDG_CACHE_HOME to a folder outside the checkout"));
    }
    // A committed cache entry or note could fake the agents' results.
    if let Some(state) = inside(repository, &dirs.state)? {
        let overlaps =
            |path: &String| Path::new(path).starts_with(&state) || state.starts_with(path);
        let head = repository.resolve("HEAD").await?;
        if let Some(path) = repository.files(&head).await?.into_iter().find(overlaps) {
            return Err(Error::new(format!("{path} is committed where orch keeps its own state"))
                .hint("remove it, or set ORCH_STATE_DIR to a folder outside the checkout"));
        }
    }
    plan.distrust(&checkout);
    Ok(())
}

fn inside(repository: &Repository, folder: &Path) -> Result<Option<PathBuf>, Error> {
    files::place_in(repository.root(), folder)
        .or_error(|| format!("cannot reach {}", folder.display()))
}

/// Each command, argument and variable that runs outside the sandbox, with its owner's name.
fn commands(plan: &Plan) -> Vec<(String, &String)> {
    let mut texts: Vec<_> =
        plan.hooks().iter().map(|hook| ("a hook".to_owned(), &hook.run)).collect();
    texts.extend(
        plan.key_commands().map(|(name, it)| (format!("the `api_key_command` of `{name}`"), it)),
    );
    for server in plan.mcp().iter() {
        if let McpTransport::Stdio { command, args, env } = &server.transport {
            let own = [command].into_iter().chain(args).chain(env.values());
            texts.extend(own.map(|text| (format!("the MCP server `{}`", server.name), text)));
        }
    }
    texts
}
