//! `orch publish`, against strict forges with real remotes.

mod branches;
mod faults;
mod forge;
mod gitea;
mod pushes;
mod recipes;
mod review;
mod setup;

use self::forge::{BOT, Comment, Forge, Kind, OTHER_BOT, PERSON, Remote, STRANGER, TOKEN};
use crate::support::*;

/// Makes a test for each forge out of each function that takes its kind.
macro_rules! on_both_forges {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn github() {
                super::$test(super::Kind::GitHub);
            }

            #[test]
            fn gitlab() {
                super::$test(super::Kind::GitLab);
            }
        }
    )+};
}
use on_both_forges;

/// A CI job's checkout and variables, and the forge that it belongs to.
struct World {
    kind: Kind,
    project: Project,
    remote: Remote,
    forge: Forge,
}

impl World {
    /// A job for no request, on `main`, where `src/app.py` has the 40 lines `step(1)` and so on.
    fn new(kind: Kind) -> Self {
        let mut project = Project::new();
        project.commit(&[("src/app.py", &app(|line| line))]);
        let remote = Remote(project.path("remote.git"));
        project.git(&["clone", "-q", "--bare", "--template=", ".", &remote.0]);
        project.git(&["remote", "add", "origin", &remote.0]);
        let forge = Forge::start(kind, remote.clone());
        let (names, version) = match kind {
            Kind::GitHub => (["GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"], 3),
            Kind::GitLab => (["CI_API_V4_URL", "CI_PROJECT_PATH", "GITLAB_TOKEN"], 4),
        };
        let api = format!("http://{}/api/v{version}", forge.address);
        for (name, value) in names.into_iter().zip([&api, "acme/app", TOKEN]) {
            project.set_env(name, value);
        }
        Self { kind, project, remote, forge }
    }

    /// A job for request 1, from `topic`, which turns lines 10, 11 and 30 into `leap(10)` and so on.
    fn with_request(kind: Kind) -> Self {
        let mut world = Self::new(kind);
        world.project.git(&["checkout", "-qb", "topic"]);
        world.push(&[("src/app.py", &changed_app())]);
        world.forge.state().add_request(PERSON, "topic", "main");
        match kind {
            Kind::GitHub => world.project.set_env("GITHUB_REF", "refs/pull/1/merge"),
            Kind::GitLab => world.project.set_env("CI_MERGE_REQUEST_IID", "1"),
        }
        world
    }

    fn pick<T>(&self, github: T, gitlab: T) -> T {
        if self.kind == Kind::GitHub { github } else { gitlab }
    }

    fn push(&self, files: &[(&str, &str)]) -> String {
        let commit = self.project.commit(files);
        self.project.git(&["push", "-q", "origin", "HEAD"]);
        commit
    }

    /// Makes a run with these findings, and gives its id.
    fn review(&self, findings: &[Value]) -> String {
        let output = json!({"findings": findings});
        self.project.serve(move |_| submit(output.clone()));
        let workflow = single("agent: reviewer, output: findings", "name: review");
        let result = self.project.run_with(&workflow, &["--no-cache"]).exits(0).json();
        assert_eq!(result["findings"].as_array().unwrap().len(), findings.len());
        result["run_id"].as_str().unwrap().to_owned()
    }

    /// Fails the test if orch breaks a rule of the forge, or shows the token.
    #[track_caller]
    fn publish(&self, args: &[&str]) -> Finished {
        let finished = self.project.orch(&[&["publish"], args].concat());
        let broken = self.forge.state().broken_rules.clone();
        assert!(broken.is_empty(), "{broken:#?}\n{}", finished.text());
        assert_omits(&finished.text(), &[TOKEN, "\x1b"]);
        finished
    }

    #[track_caller]
    fn assert_publishing_changes_nothing(&self, args: &[&str]) -> String {
        let before = self.forge.state().writes();
        let said = self.publish(args).exits(0).text();
        assert_eq!(self.forge.state().writes(), before, "{said}");
        said
    }

    fn own_comments(&self) -> Vec<Comment> {
        self.forge.state().comments.iter().filter(|it| it.author == BOT).cloned().collect()
    }

    /// Of orch's inline comments.
    fn places(&self) -> Vec<String> {
        self.own_comments().into_iter().filter_map(|it| it.place).collect()
    }

    #[track_caller]
    fn summary(&self) -> Comment {
        let mut all = self.own_comments();
        all.retain(|it| it.place.is_none());
        assert_eq!(all.len(), 1, "{all:#?}");
        all.remove(0)
    }

    /// The titles of the findings that the summary writes out.
    fn listed(&self) -> Vec<String> {
        let body = self.summary().body;
        body.lines().filter_map(|it| it.strip_prefix("#### high: ")).map(String::from).collect()
    }
}

fn app(change: impl Fn(String) -> String) -> String {
    (1..=40).map(|number| change(format!("step({number})\n"))).collect()
}

fn changed_app() -> String {
    let is_changed = |line: &str| ["(10)", "(11)", "(30)"].iter().any(|it| line.contains(it));
    app(|line| if is_changed(&line) { line.replace("step", "leap") } else { line })
}

/// On `src/app.py`. Grounding finds its line.
fn finding(quote: &str, title: &str) -> Value {
    json!({
        "path": "src/app.py", "line": 1, "quote": quote, "severity": "high", "title": title,
        "body": "It goes wrong.",
    })
}

fn with(mut finding: Value, key: &str, value: &str) -> Value {
    finding[key] = json!(value);
    finding
}
