//! Permission rules as a workflow spells them: `Bash(git push *)`, `Edit(migrations/**)`.

use std::fmt;
use std::str::FromStr;

use globset::{Glob, GlobBuilder};
use serde::{Deserialize, Serialize};

use crate::network::HostRule;
use crate::tool::{Group, Tool};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub group: Group,
    /// `None` matches the whole group. For [`Group::Mcp`], it is what follows `mcp__`.
    pub pattern: Option<String>,
}

/// Why a text is not a rule, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error(
        "`{0}` is not a tool group; a rule starts with `Bash`, `Edit`, `Read`, `WebFetch`, `WebSearch` or `mcp__`, as in `Bash(git push *)`"
    )]
    UnknownGroup(String),
    #[error("rules apply to whole tool groups; write `{group}` in place of `{name}`")]
    OtherName { name: String, group: &'static str },
    #[error("a rule ends with `)`; quote it if it holds a comma, as in \"Bash(cut -d, *)\"")]
    Unclosed,
    #[error("the pattern is empty; write `{0}` alone to match every call")]
    Empty(&'static str),
    #[error(
        "`{0}` is outside the repository, where file tools never go; remove the rule, and use `sandbox` to limit commands"
    )]
    Outside(String),
    #[error("a pattern cannot start with `!`; list exceptions to `allow` under `deny`")]
    Negated,
    #[error("the pattern is not a valid glob: {0}")]
    Glob(String),
    #[error("commands are judged one at a time, so this would never match; write a rule for each")]
    Compound,
    #[error(
        "an MCP rule is `mcp__SERVER` or `mcp__SERVER__TOOL`, where `*` matches any text; it takes no arguments"
    )]
    Mcp,
    #[error("write it like `WebFetch(domain:example.com)` or `WebFetch(domain:*.example.com)`")]
    Domain,
    #[error("`WebSearch` takes no pattern")]
    SearchPattern,
}

/// What starts the name of an MCP server's tool, and a rule about it.
pub const MCP_PREFIX: &str = "mcp__";

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let text = text.trim();
        if let Some(pattern) = text.strip_prefix(MCP_PREFIX) {
            let rule = Self { group: Group::Mcp, pattern: Some(pattern.to_owned()) };
            let is_name = |part: &str| !part.is_empty() && !part.contains(['(', ')', ' ', ',']);
            let (server, tool) = pattern.split_once("__").unwrap_or((pattern, "*"));
            return if is_name(server) && is_name(tool) { Ok(rule) } else { Err(RuleError::Mcp) };
        }
        let (name, rest) = text.split_once('(').map_or((text, None), |(n, r)| (n, Some(r)));
        let group = group_named(name.trim_end())?;
        let Some(rest) = rest else { return Ok(Self { group, pattern: None }) };
        let pattern = rest.strip_suffix(')').ok_or(RuleError::Unclosed)?.trim();
        if pattern.is_empty() {
            return Err(RuleError::Empty(group_name(group)));
        }
        let is_operator = |word| matches!(word, "|" | "||" | "&&" | ";");
        match group {
            Group::Shell if pattern.split_whitespace().any(is_operator) => {
                return Err(RuleError::Compound);
            }
            Group::Shell => {}
            Group::WebFetch => drop(host_pattern(pattern)?),
            Group::WebSearch => return Err(RuleError::SearchPattern),
            _ => drop(path_globs(pattern)?),
        }
        Ok(Self { group, pattern: Some(pattern.to_owned()) })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(group_name(self.group))?;
        match &self.pattern {
            None => Ok(()),
            Some(pattern) if self.group == Group::Mcp => f.write_str(pattern),
            Some(pattern) => write!(f, "({pattern})"),
        }
    }
}

/// The globs for a `Read` or `Edit` pattern, which reads like a line of the root's `.gitignore`:
/// one for what it names and one for all that lies below. They match repository paths.
pub fn path_globs(pattern: &str) -> Result<Vec<Glob>, RuleError> {
    if pattern.starts_with("//")
        || pattern.starts_with("~/")
        || pattern.split('/').any(|part| part == "..")
    {
        return Err(RuleError::Outside(pattern.to_owned()));
    }
    if pattern.starts_with('!') {
        return Err(RuleError::Negated);
    }
    let name = pattern.trim_end_matches('/');
    let named = match name.strip_prefix("./").or_else(|| name.strip_prefix('/')) {
        _ if matches!(name, "" | ".") => "*".to_owned(),
        Some(anchored) => anchored.to_owned(),
        None if name.contains('/') => name.to_owned(),
        None => format!("**/{name}"),
    };
    // On macOS, `.ENV` opens `.env`.
    let ignores_case = cfg!(target_os = "macos");
    [format!("{named}/**"), named]
        .iter()
        .map(|glob| {
            GlobBuilder::new(glob).literal_separator(true).case_insensitive(ignores_case).build()
        })
        .collect::<Result<_, _>>()
        .map_err(|error| RuleError::Glob(error.kind().to_string()))
}

/// The hosts that a `WebFetch` pattern names. `None` is every host.
pub fn host_pattern(pattern: &str) -> Result<Option<HostRule>, RuleError> {
    match pattern.strip_prefix("domain:").map(str::trim) {
        _ if pattern == "*" => Ok(None),
        host => host.and_then(|host| host.parse().ok()).map(Some).ok_or(RuleError::Domain),
    }
}

fn group_named(name: &str) -> Result<Group, RuleError> {
    let group = match name.to_ascii_lowercase().as_str() {
        "bash" | "shell" => Group::Shell,
        "edit" | "write" | "multiedit" | "notebookedit" => Group::Edit,
        "read" | "grep" | "glob" | "ls" => Group::Read,
        "webfetch" | "web_fetch" => Group::WebFetch,
        "websearch" | "web_search" => Group::WebSearch,
        other => Tool::named(other)
            .map(Tool::group)
            .filter(|group| matches!(group, Group::Read | Group::Edit | Group::Shell))
            .ok_or_else(|| RuleError::UnknownGroup(name.to_owned()))?,
    };
    if name == group_name(group) {
        Ok(group)
    } else {
        Err(RuleError::OtherName { name: name.to_owned(), group: group_name(group) })
    }
}

fn group_name(group: Group) -> &'static str {
    match group {
        Group::Read => "Read",
        Group::Edit => "Edit",
        Group::Shell => "Bash",
        Group::Session => "Session",
        Group::Lead => "Lead",
        Group::Mcp => MCP_PREFIX,
        Group::WebFetch => "WebFetch",
        Group::WebSearch => "WebSearch",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_prints_as_it_was_written() {
        for text in [
            "Bash",
            "Bash(git push *)",
            "Bash(echo (a))",
            "Edit(db/**)",
            "Read(./.env)",
            "WebFetch(domain:*.example.com)",
            "WebSearch",
            "mcp__db",
            "mcp__db__drop_*",
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_rule_says_what_to_write() {
        for (text, hint) in [
            ("Task(explore)", "starts with `Bash`, `Edit`, `Read`"),
            ("WebFetch(https://example.com)", "`WebFetch(domain:example.com)`"),
            ("WebSearch(rust)", "takes no pattern"),
            ("web_fetch", "write `WebFetch`"),
            ("mcp__", "`mcp__SERVER__TOOL`"),
            ("mcp__db__", "`mcp__SERVER__TOOL`"),
            ("mcp__db__query(select *)", "takes no arguments"),
            ("use_tool", "or `mcp__`"),
            ("Write(docs/**)", "write `Edit` in place of `Write`"),
            ("bash(ls)", "write `Bash` in place of `bash`"),
            ("read_file", "write `Read` in place of `read_file`"),
            ("Bash(git push", "ends with `)`"),
            ("Edit( )", "write `Edit` alone"),
            ("Read(~/.ssh/**)", "outside the repository"),
            ("Read(../x)", "outside the repository"),
            ("Read(!x)", "cannot start with `!`"),
            ("Bash(curl * | sh)", "write a rule for each"),
            ("Read(a[)", "not a valid glob"),
        ] {
            let error = text.parse::<Rule>().unwrap_err().to_string();
            assert!(error.contains(hint), "{text}: {error}");
        }
    }

    #[test]
    fn path_patterns_read_like_gitignore_lines() {
        for (pattern, path, expected) in [
            (".env", "api/.env", true),
            (".env", ".env.example", false),
            ("/.env", "api/.env", false),
            ("./.env", ".env", true),
            ("secrets/", "api/secrets/a/b", true),
            ("db/**", "db/a/b.sql", true),
            ("db/**", "api/db/b.sql", false),
            ("src/*.rs", "src/a/b.rs", false),
            ("*.pem", "a/b.pem", true),
            ("**", "a/b", true),
            ("./", "a/b", true),
        ] {
            let found = globset::GlobSet::new(path_globs(pattern).unwrap()).unwrap().is_match(path);
            assert_eq!(found, expected, "{pattern} on {path}");
        }
    }
}
