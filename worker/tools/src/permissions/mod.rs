//! Judges tool calls by a task's permission rules. Nothing here prompts, and nothing does I/O.
//!
//! Deny wins, and a group with any allow rule is limited to them. Where shell rules apply, a
//! command that cannot be read is denied. Rules are guard rails: the boundary is the sandbox.

mod command;
#[cfg(test)]
mod fuzz;
mod grammar;
mod mcp;
mod pattern;
mod script;
#[cfg(test)]
mod tests;
mod word;
mod wrappers;

use std::path::Path;

use globset::GlobSet;
use orch_agents::network::{Destination, HostRule};
use orch_agents::permission::{Permissions, Rule, RuleError, host_pattern, path_globs};
use orch_agents::tool::Group;

use self::command::Command;
use self::mcp::McpPattern;
use self::pattern::{CommandPattern, Fit};
pub use self::script::Redirection;
use self::script::Script;

/// Whether the `Read` rules keep this repository path from the model. A broken rule hides all.
pub fn hides(permissions: &Permissions, path: impl AsRef<Path>) -> bool {
    !Rules::for_paths(permissions, Group::Read).is_ok_and(|rules| rules.permits(path.as_ref()))
}

/// Why a call was refused, in words for the model. It names the rule.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Denied: {0}.")]
pub struct Denial(String);

/// A task's rules, compiled.
pub struct Policy {
    pub read: Rules<GlobSet>,
    pub edit: Rules<GlobSet>,
    pub mcp: Rules<McpPattern>,
    /// `None` is every host.
    pub web_fetch: Rules<Option<HostRule>>,
    web_search: Rules<()>,
    shell: Rules<CommandPattern>,
}

impl Policy {
    pub fn new(permissions: &Permissions) -> Result<Self, RuleError> {
        Ok(Self {
            read: Rules::for_paths(permissions, Group::Read)?,
            edit: Rules::for_paths(permissions, Group::Edit)?,
            mcp: Rules::new(permissions, Group::Mcp, |text| Ok(McpPattern(text.to_owned())))?,
            web_fetch: Rules::new(permissions, Group::WebFetch, host_pattern)?,
            web_search: Rules::new(permissions, Group::WebSearch, |_| Ok(()))?,
            shell: Rules::new(permissions, Group::Shell, |text| Ok(CommandPattern::new(text)))?,
        })
    }

    /// Refuses a group that a bare rule, such as `Bash`, denies as a whole.
    pub fn check_group(&self, group: Group) -> Result<(), Denial> {
        match group {
            Group::Edit => self.edit.check_whole(),
            Group::Shell => self.shell.check_whole(),
            Group::WebFetch => self.web_fetch.check_whole(),
            Group::WebSearch => self.web_search.check_whole(),
            // `read_output` is in the `Read` group too, and no rule applies to it.
            Group::Read | Group::Session | Group::Lead => Ok(()),
            // Its rules name servers, and are judged for each.
            Group::Mcp => Ok(()),
        }
    }

    /// Whether no rule could apply to a command.
    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.edit.is_empty() && self.shell.is_empty()
    }

    /// Judges each command in `source`. Its redirections are returned for the caller to judge,
    /// since only the file system knows where they lead.
    pub(crate) fn check_script(&self, source: &str) -> Result<Vec<Redirection>, Denial> {
        let Script { commands, redirections, obscurity } = Script::parse(source);
        commands.iter().try_for_each(|command| self.shell.check(command))?;
        match (obscurity, self.shell.first_restriction()) {
            (Some(obscurity), Some(rule)) => Err(Denial(format!(
                "the command cannot be checked against the rule {rule}, because {obscurity}"
            ))),
            _ => Ok(redirections),
        }
    }
}

/// The rules of one group, each with its compiled pattern.
pub struct Rules<P> {
    allow: Vec<(Rule, P)>,
    deny: Vec<(Rule, P)>,
}

impl<P> Rules<P> {
    fn new(
        permissions: &Permissions,
        group: Group,
        compile: impl Fn(&str) -> Result<P, RuleError>,
    ) -> Result<Self, RuleError> {
        let compile_all = |rules: &[Rule]| {
            let rules = rules.iter().filter(|rule| rule.group == group);
            rules
                .map(|rule| Ok((rule.clone(), compile(rule.pattern.as_deref().unwrap_or("*"))?)))
                .collect::<Result<Vec<_>, RuleError>>()
        };
        let mut allow = compile_all(&permissions.allow)?;
        if allow.iter().any(|(rule, _)| matches!(rule.pattern.as_deref(), None | Some("*"))) {
            allow.clear();
        }
        Ok(Self { allow, deny: compile_all(&permissions.deny)? })
    }

    /// Whether only what an allow rule names is permitted.
    pub(crate) fn is_limited(&self) -> bool {
        !self.allow.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.first_restriction().is_none()
    }

    fn first_restriction(&self) -> Option<&Rule> {
        self.deny.iter().chain(&self.allow).map(|(rule, _)| rule).next()
    }

    fn check_whole(&self) -> Result<(), Denial> {
        match self.deny.iter().find(|(rule, _)| rule.pattern.is_none()) {
            Some((rule, _)) => Err(Denial(format!("the deny rule {rule} covers this tool"))),
            None => Ok(()),
        }
    }

    fn not_allowed(&self, subject: impl std::fmt::Display) -> Denial {
        let rules: Vec<_> = self.allow.iter().map(|(rule, _)| rule.to_string()).collect();
        Denial(format!("`{subject}` matches none of the allow rules: {}", rules.join(", ")))
    }
}

impl Rules<GlobSet> {
    fn for_paths(permissions: &Permissions, group: Group) -> Result<Self, RuleError> {
        Self::new(permissions, group, |pattern| {
            GlobSet::new(path_globs(pattern)?).map_err(|error| RuleError::Glob(error.to_string()))
        })
    }

    pub(crate) fn permits(&self, file: &Path) -> bool {
        self.denying(file).is_none() && self.allows(file)
    }

    pub fn check(&self, file: &Path) -> Result<(), Denial> {
        self.check_folder(file)?;
        if self.allows(file) { Ok(()) } else { Err(self.not_allowed(file.display())) }
    }

    /// Allow rules do not apply to a folder, since what they name may lie below it.
    pub(crate) fn check_folder(&self, folder: &Path) -> Result<(), Denial> {
        self.denying(folder).map_or(Ok(()), |rule| {
            Err(Denial(format!("`{}` matches the deny rule {rule}", folder.display())))
        })
    }

    fn denying(&self, path: &Path) -> Option<&Rule> {
        self.deny.iter().find(|(_, globs)| globs.is_match(path)).map(|(rule, _)| rule)
    }

    fn allows(&self, path: &Path) -> bool {
        !self.is_limited() || self.allow.iter().any(|(_, globs)| globs.is_match(path))
    }
}

impl Rules<Option<HostRule>> {
    pub(crate) fn check(&self, to: &Destination) -> Result<(), Denial> {
        let matches = |(_, hosts): &&(_, Option<HostRule>)| hosts.iter().all(|it| it.allows(to));
        if let Some((rule, _)) = self.deny.iter().find(matches) {
            return Err(Denial(format!("`{to}` matches the deny rule {rule}")));
        }
        let is_allowed = !self.is_limited() || self.allow.iter().any(|rule| matches(&rule));
        if is_allowed { Ok(()) } else { Err(self.not_allowed(to)) }
    }
}

impl Rules<CommandPattern> {
    fn check(&self, command: &Command) -> Result<(), Denial> {
        let spellings = command.spellings();
        for (rule, pattern) in &self.deny {
            match spellings.iter().map(|spelling| pattern.fit(spelling)).max() {
                Some(Fit::Always) => {
                    return Err(Denial(format!("`{command}` matches the deny rule {rule}")));
                }
                Some(Fit::Maybe) => {
                    return Err(Denial(format!(
                        "`{command}` could match the deny rule {rule} once it is expanded; \
                         write its words out"
                    )));
                }
                Some(Fit::Never) | None => {}
            }
        }
        let line = command.line();
        let is_allowed = !self.is_limited()
            || command.only_wraps
            || self.allow.iter().any(|(_, pattern)| pattern.fit(&line) == Fit::Always);
        if is_allowed { Ok(()) } else { Err(self.not_allowed(command)) }
    }
}
