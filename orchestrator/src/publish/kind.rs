//! The kinds of forge, and how each is named, found and authenticated.

use clap::ValueEnum;
use orch_agents::provider::Env;
use reqwest::Url;
use secrecy::SecretString;

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub(super) enum Kind {
    GitHub,
    GitLab,
    /// Also Forgejo
    #[value(alias = "forgejo")]
    Gitea,
}

pub(super) struct Facts {
    pub(super) name: &'static str,
    /// What it calls a request.
    pub(super) request: &'static str,
    /// The name that goes with a token when git pushes.
    pub(super) git_user: &'static str,
    /// The hint for a token that lacks permissions.
    pub(super) rights: &'static str,
    /// Where the API is on a self-hosted server.
    pub(super) api_path: &'static str,
    /// The query parameter for the size of a page.
    pub(super) page_size: &'static str,
    host_variable: &'static str,
    public_host: Option<&'static str>,
    token_variables: &'static [&'static str],
    /// The hint for a missing token.
    token_hint: &'static str,
}

const GITHUB: Facts = Facts {
    name: "GitHub",
    request: "pull request",
    git_user: "x-access-token",
    rights: "the token needs `pull-requests: write`, and for --branches `contents: write`. In a \
             pull request from a fork GITHUB_TOKEN is read-only: use the recipe for forks, or rely \
             on the step summary",
    api_path: "/api/v3",
    page_size: "per_page",
    host_variable: "GH_HOST",
    public_host: Some("github.com"),
    token_variables: &["GH_TOKEN", "GITHUB_TOKEN"],
    token_hint: "on Actions, give the step `env: {GITHUB_TOKEN: ${{ github.token }}}`",
};

const GITLAB: Facts = Facts {
    name: "GitLab",
    request: "merge request",
    git_user: "oauth2",
    rights: "the token needs the `api` scope and the Reporter role, or for --branches the \
             Developer role. CI_JOB_TOKEN cannot comment",
    api_path: "/api/v4",
    page_size: "per_page",
    host_variable: "GITLAB_HOST",
    public_host: Some("gitlab.com"),
    token_variables: &["GITLAB_TOKEN"],
    token_hint: "use an access token with the `api` scope, as CI_JOB_TOKEN cannot comment. A \
                 fork's pipeline does not get the project's variables, nor an unprotected branch \
                 its protected ones",
};

const GITEA: Facts = Facts {
    name: "Gitea",
    request: "pull request",
    git_user: "oauth2",
    rights: "the token needs the scopes `read:user`, `write:issue` and `write:repository`, and for \
             --branches its account needs write access",
    api_path: "/api/v1",
    page_size: "limit",
    host_variable: "GITEA_HOST",
    public_host: None,
    token_variables: &["GITEA_TOKEN", "FORGEJO_TOKEN"],
    token_hint: "make one under Settings, Applications, in the account that should comment",
};

impl Kind {
    pub(super) const EVERY: [Self; 3] = [Self::GitHub, Self::GitLab, Self::Gitea];

    pub(super) fn facts(self) -> &'static Facts {
        match self {
            Self::GitHub => &GITHUB,
            Self::GitLab => &GITLAB,
            Self::Gitea => &GITEA,
        }
    }

    /// The server that the user's token is for, if that is known.
    pub(super) fn home(self, env: Env<'_>) -> Result<Option<Url>, Error> {
        let Facts { host_variable, public_host, .. } = self.facts();
        let host = set(env, host_variable).or(public_host.map(String::from));
        let url =
            |host: String| if host.contains("://") { host } else { format!("https://{host}") };
        host.map(|host| address(host_variable, &url(host))).transpose()
    }

    pub(super) fn api_at(self, web: &Url) -> Result<Url, Error> {
        let host = web.host_str().unwrap_or_default();
        match self {
            Self::GitHub if host == "github.com" || host.ends_with(".ghe.com") => {
                address("the host", &format!("https://api.{host}"))
            }
            _ => Ok(below(web, self.facts().api_path.split('/').skip(1))),
        }
    }

    pub(super) fn of_api(api: &Url) -> Option<Self> {
        let path = api.path().trim_end_matches('/');
        let by_path = Self::EVERY.into_iter().find(|kind| path.ends_with(kind.facts().api_path));
        by_path.or((api.host_str() == Some("api.github.com")).then_some(Self::GitHub))
    }
}

pub(super) struct Token {
    pub(super) variable: &'static str,
    pub(super) value: SecretString,
}

impl Token {
    pub(super) fn find(kind: Kind, env: Env<'_>) -> Result<Self, Error> {
        let Facts { name, token_variables, token_hint, .. } = kind.facts();
        let read = |&variable| Some(Self { variable, value: set(env, variable)?.into() });
        token_variables.iter().find_map(read).ok_or_else(|| {
            Error::new(format!(
                "there is no token for {name}: set {}",
                token_variables.join(" or ")
            ))
            .hint(format!("{token_hint}; `orch publish --dry-run` needs no token"))
        })
    }

    pub(super) fn is_any_set(env: Env<'_>) -> bool {
        Kind::EVERY.into_iter().any(|kind| Self::find(kind, env).is_ok())
    }
}

/// `url` with more segments, each escaped.
pub(super) fn below<'a>(url: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub(super) fn set(env: Env<'_>, name: &str) -> Option<String> {
    env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The error does not repeat `text`, which may hold a password.
pub(super) fn address(source: &str, text: &str) -> Result<Url, Error> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && !url.as_str().contains(['@', '?', '#', '='])
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::new(format!("{source} is not a server's URL"))
            .hint("write it like https://HOST/PATH, without a user, a password or a query")
    })
}
