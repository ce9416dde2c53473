//! Shows a rendered command as its author would have typed it.
//!
//! A template passes each value to bash in a variable, so that none can become code. People and
//! models should not have to read that.

use std::sync::LazyLock;

use regex::Regex;

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\A(_orch\d+)='((?:[^']|'\\''|'\$'\\n'')*)'; ")
        .expect("the pattern is a valid constant")
});
static USE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'"\$\{(_orch\d+)\?\}"\$?'|"\$\{(_orch\d+)\?\}"|\$\{(_orch\d+)\?\}"#)
        .expect("the pattern is a valid constant")
});

/// For display only. A script that just hands one text to another shell is shown as that text.
pub fn readable(script: &str) -> String {
    let (mut rest, mut values) = (script, Vec::new());
    while let Some(found) = ASSIGNMENT.captures(rest) {
        let (whole, [name, quoted]) = found.extract();
        values.push((name, quoted.replace(r"'$'\n''", "\n").replace(r"'\''", "'")));
        rest = &rest[whole.len()..];
    }
    let shown = USE.replace_all(rest, |found: &regex::Captures<'_>| {
        let (whole, [name]) = found.extract();
        match values.iter().find(|(own, _)| *own == name) {
            Some((_, value)) if whole.starts_with('"') => {
                format!("'{}'", value.replace('\'', r"'\''"))
            }
            Some((_, value)) => value.clone(),
            None => whole.to_owned(),
        }
    });
    let inner =
        shown.trim().strip_prefix("bash -eo pipefail -c ").filter(|it| it.starts_with('\''));
    match inner.and_then(shlex::split).as_deref() {
        Some([only]) => only.clone(),
        _ => shown.into_owned(),
    }
}
