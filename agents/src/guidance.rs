//! A repository's own rules and skills, read once from a trusted commit.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guidance {
    /// Shallow folders first.
    pub rules: Vec<RuleFile>,
    pub skills: Vec<Skill>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleFile {
    /// Where it came from, relative to the repository's root.
    pub source: String,
    /// The folder that it governs; empty for the root.
    pub folder: String,
    /// If any, it governs only the paths that match, relative to `folder`.
    pub globs: Vec<String>,
    pub text: String,
    /// Whether only tasks that report findings get it.
    pub is_for_reviews: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Its `SKILL.md`, relative to the repository's root.
    pub source: String,
    pub body: String,
}

impl Guidance {
    pub fn without_review_rules(&self) -> Self {
        let rules = self.rules.iter().filter(|rule| !rule.is_for_reviews).cloned().collect();
        Self { rules, skills: self.skills.clone() }
    }

    /// The rules that govern the whole repository.
    pub fn rules_everywhere(&self) -> impl Iterator<Item = &RuleFile> {
        self.rules.iter().filter(|rule| rule.is_everywhere())
    }

    /// The other rules that govern any of `paths`, deeper folders last.
    pub fn rules_for(&self, paths: &[String]) -> impl Iterator<Item = &RuleFile> {
        self.rules.iter().filter(move |rule| !rule.is_everywhere() && rule.governs_any(paths))
    }

    pub fn skill(&self, name: &str) -> Option<&Skill> {
        self.skills.iter().find(|skill| skill.name == name)
    }
}

impl RuleFile {
    pub fn is_everywhere(&self) -> bool {
        self.folder.is_empty() && self.globs.is_empty()
    }

    fn governs_any(&self, paths: &[String]) -> bool {
        let inside: Vec<&Path> = paths
            .iter()
            .map(|path| Path::new(path.trim_start_matches("./")))
            .filter_map(|path| path.strip_prefix(&self.folder).ok())
            .collect();
        !inside.is_empty()
            && (self.globs.is_empty() || self.globs.iter().any(|glob| matches_any(glob, &inside)))
    }
}

/// As in `.gitignore`, a glob without a slash matches at any depth. An invalid glob matches
/// everything, since an extra rule does less harm than a missing one.
fn matches_any(glob: &str, paths: &[&Path]) -> bool {
    let anchored = if glob.contains('/') {
        glob.trim_start_matches("./").trim_start_matches('/').to_owned()
    } else {
        format!("**/{glob}")
    };
    let glob = GlobBuilder::new(&anchored).literal_separator(true).build();
    let Ok(matcher) = glob.and_then(|glob| GlobSet::new([glob])) else { return true };
    paths.iter().any(|path| matcher.is_match(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gets_the_rules_of_its_folders_and_of_the_globs_that_it_matches() {
        let rule = |source: &str, folder: &str, globs: &[&str]| RuleFile {
            source: source.into(),
            folder: folder.into(),
            globs: globs.iter().map(|glob| (*glob).into()).collect(),
            text: String::new(),
            is_for_reviews: false,
        };
        let rules = vec![
            rule("root", "", &[]),
            rule("sql", "", &["*.sql"]),
            rule("api", "api", &[]),
            rule("api-tests", "api", &["tests/*.rs"]),
            rule("db", "api/db", &[]),
        ];
        let guidance = Guidance { rules, skills: Vec::new() };
        let sources = |path: &str| -> Vec<String> {
            guidance.rules_for(&[path.into()]).map(|rule| rule.source.clone()).collect()
        };
        assert_eq!(guidance.rules_everywhere().count(), 1);
        assert_eq!(sources("api/db/up.sql"), ["sql", "api", "db"]);
        assert_eq!(sources("./api/tests/a.rs"), ["api", "api-tests"]);
        assert_eq!(sources("api/tests/deep/a.rs"), ["api"]);
        assert_eq!(sources("api"), ["api"]);
        assert!(sources("apiary/a.rs").is_empty() && sources(".").is_empty());
    }
}
