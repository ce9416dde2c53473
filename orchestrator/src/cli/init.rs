//! `orch init`: a review of each request in CI, and on demand a starter workflow.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use clap::{Args, ValueEnum};
use orch_git::Repository;
use orch_workflows::shipped::{self, REVIEW_INPUTS};

use super::Place;
use crate::error::{Error, OrError};
use crate::terminal::{self, BOLD, quoted, styled};

const WORKFLOW: &str = ".orch/workflow.yaml";
const SCHEMA: &str = ".orch/schema.json";
const GITHUB_REVIEW: &str = ".github/workflows/orch-review.yml";
const GITEA_REVIEW: &str = ".gitea/workflows/orch-review.yml";
const FORGEJO_REVIEW: &str = ".forgejo/workflows/orch-review.yml";
const GITLAB_REVIEW: &str = ".gitlab/orch-review.yml";
const GITLAB_PIPELINE: &str = ".gitlab-ci.yml";

#[derive(Debug, Args)]
pub(super) struct InitArgs {
    /// The CI to write a review for [default: by the repository's CI files, then by its origin]
    #[arg(long)]
    ci: Option<Ci>,
    /// Also write a starter workflow of your own, and its schema for editors
    #[arg(long)]
    workflow: bool,
    /// Replace files that differ from what this writes (never .gitlab-ci.yml)
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Ci {
    Github,
    Gitlab,
    Gitea,
    Forgejo,
    None,
}

pub(super) async fn init(place: &Place, args: &InitArgs) -> Result<(), Error> {
    let repository = place.repository().await?;
    let root = repository.root();
    let ci = match args.ci {
        Some(chosen) => Some(chosen),
        None => detect(&repository).await?,
    };
    let add = |path: &str, text: &str| {
        let outcome = write(&root.join(path), text, args.force)
            .or_error(|| format!("cannot write {}", root.join(path).display()))?;
        terminal::print(match outcome {
            Outcome::Wrote => format!("Wrote {path}"),
            Outcome::Replaced => format!("Replaced {path}"),
            Outcome::Current => format!("{path} is up to date"),
            Outcome::Kept => format!("Kept your {path}, which differs; --force replaces it"),
        })
    };
    add(REVIEW_INPUTS, include_str!("../../init/review.inputs.yaml"))?;
    let mut steps = first_steps(root, "the review of a branch", shipped::REVIEW);
    if args.workflow {
        add(WORKFLOW, include_str!("../../init/workflow.yaml"))?;
        add(SCHEMA, &format!("{:#}\n", orch_workflows::schema()))?;
        steps = first_steps(root, "the starter", WORKFLOW);
    }
    match ci {
        Some(Ci::Github) => {
            add(GITHUB_REVIEW, include_str!("../../init/github-review.yml"))?;
            steps.extend([
                format!("In {GITHUB_REVIEW}, replace _OWNER_/orch with orch's repository."),
                "Add the repository secret ANTHROPIC_API_KEY, or name another key there.".into(),
                "Commit these files and open a pull request.".into(),
            ]);
        }
        Some(Ci::Gitlab) => {
            add(GITLAB_REVIEW, include_str!("../../init/gitlab-review.yml"))?;
            match fs::read_to_string(root.join(GITLAB_PIPELINE)) {
                Err(_) if root.join(GITLAB_PIPELINE).symlink_metadata().is_err() => {
                    add(GITLAB_PIPELINE, &format!("include:\n  - local: {GITLAB_REVIEW}\n"))?;
                }
                Ok(pipeline) if pipeline.contains(GITLAB_REVIEW) => {}
                _ => steps.push(format!(
                    "In {GITLAB_PIPELINE}, add `- local: {GITLAB_REVIEW}` under `include:`."
                )),
            }
            steps.extend([
                format!("In {GITLAB_REVIEW}, replace _ORCH_URL_ with orch's repository."),
                "Add the two CI/CD variables that are described at its top.".into(),
                "Commit these files and open a merge request.".into(),
            ]);
        }
        Some(ci @ (Ci::Gitea | Ci::Forgejo)) => {
            let path = if ci == Ci::Gitea { GITEA_REVIEW } else { FORGEJO_REVIEW };
            add(path, include_str!("../../init/gitea-review.yml"))?;
            steps.extend([
                format!("In {path}, replace _ORCH_URL_ with orch's repository."),
                "Add the two secrets that are described at its top.".into(),
                "Commit these files and open a pull request.".into(),
            ]);
        }
        Some(Ci::None) => {}
        None => steps.push(
            "No CI was recognized. To review each request: orch init --ci github (or gitlab, gitea or forgejo)"
                .into(),
        ),
    }
    terminal::print(styled(BOLD, "\nNext:"))?;
    (1..).zip(steps).try_for_each(|(number, step)| terminal::print(format!("  {number}. {step}")))
}

/// The suggested next steps, with commands that work from the current folder.
fn first_steps(root: &Path, what: &str, workflow: &str) -> Vec<String> {
    let workflow = match std::env::current_dir().is_ok_and(|here| here == root) {
        true => workflow.to_owned(),
        false => format!("{workflow} -C {}", quoted(&root.to_string_lossy())),
    };
    vec![
        format!("See what {what} would do, for free: orch plan {workflow}"),
        format!("Set a key, such as ANTHROPIC_API_KEY, then: orch run {workflow}"),
    ]
}

/// CI files come first, since a self-hosted forge can have any name.
async fn detect(repository: &Repository) -> Result<Option<Ci>, Error> {
    let signs = [
        (".github/workflows", Ci::Github),
        (GITLAB_PIPELINE, Ci::Gitlab),
        (".gitea/workflows", Ci::Gitea),
        (".forgejo/workflows", Ci::Forgejo),
    ];
    let found: Vec<_> =
        signs.iter().filter(|(path, _)| repository.root().join(path).exists()).collect();
    Ok(match found[..] {
        [(_, only)] => Some(*only),
        _ => repository.remote_url().await?.as_deref().and_then(hosted_on),
    })
}

fn hosted_on(url: &str) -> Option<Ci> {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next()?;
    let host = authority.rsplit('@').next()?.split(':').next()?.to_lowercase();
    [
        ("github", Ci::Github),
        ("gitlab", Ci::Gitlab),
        ("gitea", Ci::Gitea),
        ("forgejo", Ci::Forgejo),
        ("codeberg", Ci::Forgejo),
    ]
    .into_iter()
    .find_map(|(name, ci)| host.contains(name).then_some(ci))
}

enum Outcome {
    Wrote,
    Replaced,
    Current,
    Kept,
}

/// Never writes through a link at `path`: it is kept or replaced like a file.
fn write(path: &Path, text: &str, replace: bool) -> io::Result<Outcome> {
    let create = || File::create_new(path)?.write_all(text.as_bytes());
    fs::create_dir_all(path.with_file_name(""))?;
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => return created.map(|()| Outcome::Wrote),
    }
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        Ok(Outcome::Current)
    } else if replace {
        fs::remove_file(path)?;
        create().map(|()| Outcome::Replaced)
    } else {
        Ok(Outcome::Kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_of_a_remote_tells_its_forge() {
        for (url, ci) in [
            ("git@github.example:shop/gitlab-tools.git", Some(Ci::Github)),
            ("https://x:github_pat@GitLab.example/shop/github.git", Some(Ci::Gitlab)),
            ("ssh://git@gitlab.example:2222/shop/app", Some(Ci::Gitlab)),
            ("git@forge.example:github/app", None),
            ("/srv/github/app", None),
        ] {
            assert_eq!(hosted_on(url), ci, "{url}");
        }
    }
}
