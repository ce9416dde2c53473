//! Which changes a task's `paths` allow.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

/// The files that `patterns` allow, and the others. The last pattern that matches a file decides,
/// and one that starts with `!` excludes.
pub fn partition<'a>(
    patterns: &[String],
    files: &'a [PathBuf],
) -> (Vec<&'a PathBuf>, Vec<&'a PathBuf>) {
    let rules: Vec<_> = (patterns.iter())
        .map(|pattern| match pattern.strip_prefix('!') {
            Some(rest) => (false, matcher(rest)),
            None => (true, matcher(pattern)),
        })
        .collect();
    let otherwise = rules.iter().all(|(allows, _)| !allows);
    let is_allowed = |file: &Path| {
        let decisive = rules.iter().rev().find(|(_, matches)| matches(file));
        decisive.map_or(otherwise, |(allows, _)| *allows)
    };
    files.iter().partition(|file| is_allowed(file))
}

/// A pattern also matches literally, as `app/[id].tsx` must. Unless its last part contains `*`, it
/// covers everything in the folders that it matches.
fn matcher(pattern: &str) -> impl Fn(&Path) -> bool {
    let name = pattern.trim_start_matches("./").trim_matches('/');
    let glob = GlobBuilder::new(name).literal_separator(true).build();
    let glob = glob.and_then(|glob| GlobSet::new([glob])).ok();
    let is_root = matches!(pattern, "." | "./" | "/");
    let covers_folders = pattern.rsplit('/').next().is_some_and(|last| !last.contains('*'));
    move |file| {
        let paths = file.ancestors().take(if covers_folders { usize::MAX } else { 1 });
        let mut paths = paths.filter(|path| !path.as_os_str().is_empty());
        is_root
            || (!name.is_empty() && file.starts_with(name))
            || glob.as_ref().is_some_and(|glob| paths.any(|path| glob.is_match(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(paths: &[impl AsRef<Path>]) -> String {
        paths.iter().map(|path| path.as_ref().to_str().unwrap()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn paths_are_globs_folders_and_plain_names_from_the_root() {
        let files =
            ["a.md", "app/[id].tsx", "src/a.js", "src/a.test.js", "src/deep/b.js", "srcs/c"];
        let files = files.map(PathBuf::from);
        let allowed = |patterns: &[&str]| {
            let patterns: Vec<_> = patterns.iter().map(|it| (*it).to_owned()).collect();
            listed(&partition(&patterns, &files).0)
        };
        assert_eq!(allowed(&[]), listed(&files));
        assert_eq!(allowed(&["."]), listed(&files));
        assert_eq!(allowed(&["*.md", "*.js"]), "a.md");
        assert_eq!(allowed(&["./src/", "!**/*.test.js"]), "src/a.js, src/deep/b.js");
        assert_eq!(allowed(&["!src/**", "!app"]), "a.md, srcs/c");
        assert_eq!(allowed(&["src", "!**/deep"]), "src/a.js, src/a.test.js");
        assert_eq!(allowed(&["src/*"]), "src/a.js, src/a.test.js");
        assert_eq!(allowed(&["*/deep/"]), "src/deep/b.js");
        assert_eq!(allowed(&["app/[id].tsx"]), "app/[id].tsx");
        assert_eq!(allowed(&["", "[broken"]), "");
    }
}
