//! Finds the lines of a lockfile's diff that change where a package comes from.
//!
//! New versions and hashes are too many to review. A new source is how a lockfile smuggles in code.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use orch_base::diff::{self, Line};
use orch_base::git::CommitId;
use orch_git::Repository;
use orch_git::history::{FileChange, FileKind, Patch};
use orch_git::log::Comparison;
use regex::Regex;

use super::{MAX_DIFF_BYTES, paths};

const LOCKFILES: &[&str] = &[
    ".terraform.lock.hcl",
    "Cargo.lock",
    "Gemfile.lock",
    "MODULE.bazel.lock",
    "Package.resolved",
    "Pipfile.lock",
    "Podfile.lock",
    "bun.lock",
    "composer.lock",
    "deno.lock",
    "flake.lock",
    "go.sum",
    "go.work.sum",
    "gradle.lockfile",
    "mix.lock",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "packages.lock.json",
    "pdm.lock",
    "pixi.lock",
    "pnpm-lock.yaml",
    "poetry.lock",
    "pubspec.lock",
    "uv.lock",
    "yarn.lock",
];

/// The first package from one of these needs no review, unless it replaces one from elsewhere.
const PUBLIC_REGISTRIES: &[&str] = &[
    "https://conda.anaconda.org",
    "https://files.pythonhosted.org",
    "https://github.com/rust-lang/crates.io-index",
    "https://index.crates.io",
    "https://pub.dev",
    "https://pypi.org",
    "https://registry.npmjs.org",
    "https://registry.yarnpkg.com",
    "https://rubygems.org",
];

/// How far above its URL a lockfile names a package.
const NAME_REACH: usize = 4;

/// A server, or on one where anybody can publish, a repository. Then the forms without a URL.
static SOURCE: LazyLock<Regex> = LazyLock::new(|| {
    let part = r#"[^\s"'/#?,}]+"#;
    let forge =
        r"(?:\w+\.)?(?:github(?:usercontent)?\.com|gitlab\.com|bitbucket\.org|codeberg\.org)";
    let forms = [
        format!(r"\w+://(?:\w+@)?{forge}(?:/repos)?[/:]{part}/{part}"),
        format!(r"\w+://{part}"),
        format!(r"(?:git@{part}|github|gitlab|bitbucket):{part}/{part}"),
        r#"\b(?:file|link|portal):[^\s"',}]+"#.to_owned(),
        r#""(?:owner|repo)": "[^"]+""#.to_owned(),
    ];
    Regex::new(&forms.join("|")).expect("the pattern is a valid constant")
});

/// The package that an npm tarball's URL is for.
static TARBALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"/((?:@[\w.-]+/)?[\w.-]+)/-/").expect("the pattern is a valid constant")
});

pub(super) fn is_one(path: &str) -> bool {
    LOCKFILES.contains(&paths::name(path))
}

/// If a lockfile's change has new sources, marks it for review and cuts its diff down to those.
pub(super) async fn keep_new_sources(
    repository: &Repository,
    range: (&CommitId, &CommitId),
    change: &mut FileChange,
) -> Result<(), orch_git::Error> {
    if !is_one(&change.path) || change.is_deleted || change.is_generated == Some(false) {
        return Ok(());
    }
    let path = &change.path;
    let text = match repository.compare_file(range, path.as_ref()).await? {
        Some((_, Comparison::Lines(comparison))) => {
            let lines = diff::whole(&comparison);
            let shown = new_sources(&lines);
            if shown.is_empty() {
                return Ok(());
            }
            let note = format!("(only the lines of {path} that change where a package comes from)");
            format!("{note}\n--- a/{path}\n+++ b/{path}\n{}", diff::hunks_around(&lines, shown))
        }
        Some(_) => {
            format!("({path} cannot be compared; search it for packages from unusual sources)\n")
        }
        None => return Ok(()),
    };
    (change.kind, change.is_generated) = (FileKind::Text, Some(false));
    change.patch = match text.len() {
        bytes if bytes > MAX_DIFF_BYTES => Patch::TooLarge { bytes },
        _ => Patch::Text(text),
    };
    Ok(())
}

/// The indices of the added lines that name an unexpected source.
fn new_sources(lines: &[Line<'_>]) -> Vec<usize> {
    let of = |sign: char, range: &[usize]| -> BTreeSet<&str> {
        range
            .iter()
            .filter(|at| lines[**at].sign == sign)
            .flat_map(|at| sources(lines, *at))
            .collect()
    };
    let all: Vec<_> = (0..lines.len()).collect();
    let known = &of(' ', &all) | &of('-', &all);
    let mut found = Vec::new();
    for run in all.chunk_by(|a, b| (lines[*a].sign == ' ') == (lines[*b].sign == ' ')) {
        let replaced = of('-', run);
        let is_new = |source: &str| match replaced.is_empty() {
            true => !known.contains(source) && !PUBLIC_REGISTRIES.contains(&source),
            false => !replaced.contains(source),
        };
        let is_odd = |at: &usize| sources(lines, *at).any(is_new) || is_misnamed(lines, *at);
        found.extend(run.iter().copied().filter(|at| lines[*at].sign == '+' && is_odd(at)));
    }
    found
}

/// Links for people to follow are no sources.
fn sources<'a>(lines: &[Line<'a>], at: usize) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = lines[at].text;
    let key = text.trim_start_matches([' ', '\t', '"']).split(['"', ':', ' ']).next();
    let is_funding = || above(lines, at).any(|line| line.contains("\"funding\""));
    let is_link = matches!(
        key,
        Some("homepage" | "deprecated" | "description" | "issues" | "docs" | "funding")
    ) || key == Some("url") && is_funding();
    SOURCE
        .find_iter(if is_link { "" } else { text })
        .map(|found| found.as_str().trim_end_matches(".git"))
}

/// Whether the line has the tarball of another package than the one that it is listed under.
fn is_misnamed(lines: &[Line<'_>], at: usize) -> bool {
    let Some(found) = TARBALL.captures(lines[at].text) else { return false };
    let names = |line: &str| {
        let keys = line.split(['"', ' ', ',']).filter_map(|key| key.rsplit("node_modules/").next());
        let mut keys = keys.filter_map(|key| key.rsplit("npm:").next()?.strip_prefix(&found[1]));
        keys.any(|rest| rest.is_empty() || rest.starts_with('@'))
    };
    !above(lines, at).any(names)
}

fn above<'a>(lines: &[Line<'a>], at: usize) -> impl Iterator<Item = &'a str> {
    let other_side = if lines[at].sign == '-' { '+' } else { '-' };
    let lines = lines[..at].iter().rev().filter(move |line| line.sign != other_side);
    lines.take(NAME_REACH).map(|line| line.text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_reviewed(comparison: &str) -> bool {
        !new_sources(&diff::whole(comparison)).is_empty()
    }

    /// An entry of `package-lock.json` whose URL changes.
    fn npm(old: &str, new: &str) -> String {
        let url = |sign, url| format!("{sign}  \"resolved\": \"https://{url}\",\n");
        let other = url(' ', "registry.npmjs.org/b/-/b-1.tgz");
        format!(" \"node_modules/@s/a\": {{\n{}{} }},\n{other}", url('-', old), url('+', new))
    }

    #[test]
    fn new_versions_and_public_packages_are_left_out() {
        assert!(!is_reviewed(&npm("npm.corp.test/@s/a/-/a-1.tgz", "npm.corp.test/@s/a/-/a-2.tgz")));
        for added in [
            "+source = \"registry+https://github.com/rust-lang/crates.io-index\"\n",
            "+c@^1.0:\n+  version \"1\"\n+  resolved \"https://registry.yarnpkg.com/c/-/c-1.tgz#ab\"\n",
            "+  \"funding\": {\n+    \"url\": \"https://github.com/sponsors/someone\"\n",
            "-source = \"git+https://github.com/o/r#11\"\n+source = \"git+https://github.com/o/r#22\"\n",
        ] {
            assert!(!is_reviewed(added), "{added}");
        }
    }

    #[test]
    fn another_server_repository_or_tarball_is_reviewed() {
        let old = "npm.corp.test/@s/a/-/a-1.tgz";
        for new in [
            "other.test/@s/a/-/a-1.tgz",
            "registry.npmjs.org/@s/a/-/a-1.tgz",
            "npm.corp.test/a/-/a-1.tgz",
        ] {
            assert!(is_reviewed(&npm(old, new)), "{new}");
        }
        for changed in [
            "-source = \"git+https://github.com/o/r#11\"\n+source = \"git+https://github.com/x/r#11\"\n",
            "+    resolution: {tarball: http://registry.npmjs.org/a.tgz}\n",
            "+    resolution: {tarball: https://registry.npmjs.org@other.test/a.tgz}\n",
            "-  \"owner\": \"o\",\n+  \"owner\": \"x\",\n",
            "+  version: link:../elsewhere\n",
        ] {
            assert!(is_reviewed(changed), "{changed}");
        }
    }
}
