//! Which forge, which project and which request.
//!
//! A token goes only to a host that a flag or a variable names, or to its forge's public one. A
//! remote on any other host is not enough: a clone may come from anywhere.

use clap::Args;
use orch_agents::provider::Env;
use reqwest::Url;
use serde_json::Value;

use super::kind::{Kind, address, below, set};
use crate::error::{Error, OrError};

#[derive(Debug, Default, Args)]
pub(super) struct TargetArgs {
    /// The kind of forge; without --api-url, it is taken to be at the remote's host
    #[arg(long)]
    forge: Option<Kind>,
    /// Such as https://HOST/api/v3 for GitHub Enterprise, …/v4 for GitLab or …/v1 for Gitea
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// The project on the forge [default: from the remote's URL]
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<String>,
}

#[derive(Debug)]
pub(super) struct ForgeTarget {
    pub(super) kind: Kind,
    pub(super) api: Url,
    web: Url,
    /// Such as `owner/name` or `group/subgroup/name`.
    pub(super) project: String,
    /// The request that this CI job is for.
    pub(super) request: Option<u64>,
    /// The branch that this job or checkout is on.
    pub(super) branch: Option<String>,
}

impl ForgeTarget {
    pub(super) fn find(
        flags: &TargetArgs,
        remote: Option<&str>,
        branch: Option<String>,
        env: Env<'_>,
    ) -> Result<Self, Error> {
        let remote = remote.and_then(parse_remote);
        let given = flags.api_url.as_deref().map(|url| address("--api-url", url)).transpose()?;
        let stated = flags.forge.or_else(|| Kind::of_api(given.as_ref()?));
        let ci = Ci::find(stated, env)?;
        let mut known = None;
        for kind in Kind::EVERY {
            let pair = remote.as_ref().zip(kind.home(env)?);
            let is_home = pair.is_some_and(|((web, _), home)| web.host() == home.host());
            known = known.or(is_home.then_some(kind));
        }
        let kind = stated.or(ci.as_ref().map(|ci| ci.kind)).or(known);
        let kind = kind.ok_or_else(|| unknown_forge(remote.as_ref().map(|(web, _)| web)))?;

        let server = || match (ci.as_ref().and_then(|ci| ci.web.clone()), &remote) {
            (Some(web), _) => Ok(web),
            (None, Some((web, _))) if flags.forge.is_some() && known.is_none() => Ok(web.clone()),
            (None, _) => kind.home(env)?.ok_or_else(|| unknown_forge(None)),
        };
        let (api, web) = match (given, ci.as_ref().map(|ci| (ci.api.clone(), &ci.web))) {
            (None, Some((Some(api), Some(_)))) => (api, server()?),
            (Some(api), _) | (None, Some((Some(api), None))) => (api.clone(), web_of(api)),
            (None, _) => (kind.api_at(&server()?)?, server()?),
        };
        // GitLab may be installed in a folder, which is no part of a project's name.
        let folder = format!("{}/", web.path().trim_matches('/'));
        let cloned = remote.filter(|_| known.is_none_or(|known| known == kind));
        let cloned = cloned.map(|(_, path)| path.strip_prefix(&folder).unwrap_or(&path).to_owned());
        let project = flags.repo.clone().or(ci.as_ref().map(|ci| ci.project.clone())).or(cloned);
        let project = checked_project(kind, project)?;
        let (request, job_branch) =
            ci.filter(|ci| ci.project == project).map(|ci| (ci.request, ci.branch)).unzip();
        // Such a job is on the default branch, whichever branch's run it follows.
        let follows_run = set(env, "GITHUB_EVENT_NAME").is_some_and(|it| it == "workflow_run");
        let branch = job_branch.flatten().or(branch).filter(|_| !follows_run);
        Ok(Self { kind, api, web, project, request: request.flatten(), branch })
    }

    pub(super) fn git_url(&self) -> String {
        format!("{}.git", below(&self.web, self.project.split('/')))
    }
}

/// What a CI job's variables say.
struct Ci {
    kind: Kind,
    api: Option<Url>,
    web: Option<Url>,
    project: String,
    request: Option<u64>,
    branch: Option<String>,
}

impl Ci {
    fn find(wanted: Option<Kind>, env: Env<'_>) -> Result<Option<Self>, Error> {
        let var = |name| set(env, name);
        let url = |name| var(name).map(|text| address(name, &text)).transpose();
        // The Actions of Gitea and Forgejo set GitHub's variables.
        let actions =
            url("GITHUB_API_URL")?.and_then(|api| Kind::of_api(&api)).unwrap_or(Kind::GitHub);
        let project = |kind: Kind| {
            let project = match kind {
                // A fork's pipeline runs in the fork, and its request is in the other project.
                Kind::GitLab => var("CI_MERGE_REQUEST_PROJECT_PATH").or(var("CI_PROJECT_PATH")),
                _ => var("GITHUB_REPOSITORY").filter(|_| kind == actions),
            };
            Some((kind, project?))
        };
        let mut kinds = Kind::EVERY.into_iter().filter(|it| wanted.is_none_or(|kind| kind == *it));
        let Some((kind, project)) = kinds.find_map(project) else { return Ok(None) };
        let (request, branch) = match kind {
            Kind::GitHub | Kind::Gitea => {
                let reference = var("GITHUB_REF").unwrap_or_default();
                let number =
                    reference.strip_prefix("refs/pull/").and_then(|it| it.split('/').next());
                let number = match number.and_then(|it| it.parse().ok()) {
                    None => {
                        var("GITHUB_EVENT_PATH").map_or(Ok(None), |it| request_of_event(&it))?
                    }
                    number => number,
                };
                let pushed = reference.strip_prefix("refs/heads/").map(str::to_owned);
                (number, var("GITHUB_HEAD_REF").or(pushed))
            }
            Kind::GitLab => (
                var("CI_MERGE_REQUEST_IID").and_then(|number| number.parse().ok()),
                var("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME").or(var("CI_COMMIT_BRANCH")),
            ),
        };
        let (api, web) = match kind {
            Kind::GitLab => (url("CI_API_V4_URL")?, url("CI_SERVER_URL")?),
            _ => (url("GITHUB_API_URL")?, url("GITHUB_SERVER_URL")?),
        };
        Ok(Some(Self { kind, api, web, project, request, branch }))
    }
}

fn request_of_event(path: &str) -> Result<Option<u64>, Error> {
    let reading = || format!("cannot read {path}, which GITHUB_EVENT_PATH names");
    let event: Value =
        serde_json::from_slice(&std::fs::read(path).or_error(reading)?).or_error(reading)?;
    let issue = Some(&event["issue"]).filter(|issue| issue["pull_request"].is_object());
    // A run also lists the requests that forks have opened from this repository into themselves.
    let of_run = event["workflow_run"]["pull_requests"].as_array().into_iter().flatten();
    let of_run = of_run.filter(|it| it["base"]["repo"]["id"] == event["repository"]["id"]);
    let mut requests = [&event["pull_request"]].into_iter().chain(issue).chain(of_run);
    Ok(requests.find_map(|request| request["number"].as_u64()))
}

fn web_of(mut api: Url) -> Url {
    let path = api.path().trim_end_matches('/').to_owned();
    let folder = Kind::EVERY.iter().find_map(|kind| path.strip_suffix(kind.facts().api_path));
    let host = api.host_str().unwrap_or_default().to_owned();
    let is_hosted = host == "api.github.com" || host.ends_with(".ghe.com");
    if let Some(host) = host.strip_prefix("api.").filter(|_| is_hosted) {
        // Cannot fail: the suffix of a valid host is valid.
        let _ = api.set_host(Some(host));
    }
    api.set_path(folder.unwrap_or(&path));
    api
}

/// The server and the project's path. `None` for a folder.
fn parse_remote(remote: &str) -> Option<(Url, String)> {
    let url = match remote.split_once(':')? {
        (_, rest) if rest.starts_with("//") => Url::parse(remote),
        (host, _) if host.contains('/') => return None,
        (host, path) => Url::parse(&format!("ssh://{host}/{path}")),
    };
    let url = url.ok()?;
    let web = match url.scheme() {
        "http" | "https" => url.origin().ascii_serialization(),
        _ => format!("https://{}", url.host_str()?),
    };
    let path = url.path().trim_matches('/');
    Some((Url::parse(&web).ok()?, path.strip_suffix(".git").unwrap_or(path).to_owned()))
}

fn checked_project(kind: Kind, project: Option<String>) -> Result<String, Error> {
    let hint = "name it with --repo OWNER/NAME";
    let unknown =
        || Error::new(format!("cannot tell which project on {} this is", kind.facts().name));
    let project = project.ok_or_else(|| unknown().hint(hint))?;
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
    };
    let parts = project.split('/').count();
    match project.split('/').all(is_name) && (parts == 2 || parts > 2 && kind == Kind::GitLab) {
        true => Ok(project),
        false => Err(Error::new(format!("`{project}` is not a project's name")).hint(hint)),
    }
}

fn unknown_forge(remote: Option<&Url>) -> Error {
    match remote.and_then(Url::host_str) {
        Some(host) => Error::new(format!(
            "the remote is on {host}, which no setting names as a forge, so it gets no token"
        ))
        .hint(
            "if it is yours, add --forge with github, gitlab or gitea, or set GH_HOST, GITLAB_HOST \
             or GITEA_HOST",
        ),
        None => Error::new("this is not a CI job, and no git remote is on GitHub, GitLab or Gitea")
            .hint("say where to publish with --forge, --repo and, if it is self-hosted, --api-url"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The API, the URL for git and the request, or the error.
    fn find(flags: &TargetArgs, remote: &str, variables: &str) -> String {
        let env = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        match ForgeTarget::find(flags, Some(remote), None, &env) {
            Ok(target) => format!("{} {} {:?}", target.api, target.git_url(), target.request),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_forge_is_found_from_the_job_or_else_the_remote() {
        let github = "https://api.github.com/ https://github.com/o/r.git";
        for (remote, variables, expected) in [
            ("git@github.com:o/r.git", "", format!("{github} None")),
            ("https://me:secret@github.com/o/r/", "", format!("{github} None")),
            (
                "https://elsewhere.test/a/b",
                "GITHUB_REPOSITORY=o/r GITHUB_API_URL=https://api.github.com GITHUB_REF=refs/pull/7/merge",
                format!("{github} Some(7)"),
            ),
            (
                "ssh://git@corp.test:2222/o/r.git",
                "GH_HOST=corp.test",
                "https://corp.test/api/v3 https://corp.test/o/r.git None".into(),
            ),
            (
                "git@acme.ghe.com:o/r",
                "GH_HOST=acme.ghe.com",
                "https://api.acme.ghe.com/ https://acme.ghe.com/o/r.git None".into(),
            ),
            (
                "https://corp.test/lab/g/s/r.git",
                "GITLAB_HOST=https://corp.test/lab/",
                "https://corp.test/lab/api/v4 https://corp.test/lab/g/s/r.git None".into(),
            ),
            (
                "/srv/r.git",
                "GITHUB_REPOSITORY=o/r GITHUB_API_URL=https://corp.test/api/v1 GITHUB_REF=refs/pull/7/head",
                "https://corp.test/api/v1 https://corp.test/o/r.git Some(7)".into(),
            ),
            (
                "git@corp.test:o/r.git",
                "GITEA_HOST=corp.test",
                "https://corp.test/api/v1 https://corp.test/o/r.git None".into(),
            ),
            (
                "/srv/r.git",
                "CI_PROJECT_PATH=fork/r CI_MERGE_REQUEST_PROJECT_PATH=g/r CI_MERGE_REQUEST_IID=3 \
                 CI_API_V4_URL=https://corp.test/api/v4",
                "https://corp.test/api/v4 https://corp.test/g/r.git Some(3)".into(),
            ),
        ] {
            assert_eq!(find(&TargetArgs::default(), remote, variables), expected);
        }
    }

    #[test]
    fn a_token_is_not_for_a_host_that_only_the_remote_names() {
        let none = TargetArgs::default();
        for (remote, variables) in [
            ("https://me:secret@github.com.example.test/o/r", ""),
            ("git@gitlab.com:o/r", "GITLAB_HOST=corp.test"),
        ] {
            let error = find(&none, remote, variables);
            assert!(error.contains("gets no token") && !error.contains("secret"), "{error}");
        }
        let github = TargetArgs { forge: Some(Kind::GitHub), ..none };
        assert!(find(&github, "git@corp.test:o/r", "").starts_with("https://corp.test/api/v3 "));
        assert!(find(&github, "git@gitlab.com:o/r", "").contains("--repo"));
    }

    #[test]
    fn the_jobs_request_is_not_that_of_another_project() {
        let other = TargetArgs { repo: Some("o/other".into()), ..TargetArgs::default() };
        let found = find(&other, "", "GITHUB_REPOSITORY=o/r GITHUB_REF=refs/pull/7/merge");
        assert!(found.ends_with("o/other.git None"), "{found}");
    }
}
