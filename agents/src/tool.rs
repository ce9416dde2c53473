//! The names of the tools, their groups, and the tiers that grant them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a session may do. `ReadWrite` and `Execute` are not comparable, so there is no `Ord`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    ReadOnly,
    ReadWrite,
    Execute,
    All,
}

impl Tier {
    pub const EVERY: [Self; 4] = [Self::ReadOnly, Self::ReadWrite, Self::Execute, Self::All];

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::ReadWrite => "read-write",
            Self::Execute => "execute",
            Self::All => "all",
        }
    }

    pub fn allows(self, group: Group) -> bool {
        match group {
            Group::Read | Group::Session | Group::Lead | Group::Mcp => true,
            Group::WebFetch | Group::WebSearch => true,
            Group::Edit => matches!(self, Self::ReadWrite | Self::All),
            Group::Shell => matches!(self, Self::Execute | Self::All),
        }
    }

    /// Whether this tier grants all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::All || other == Self::ReadOnly
    }

    /// The lowest tier that grants each of `tools`.
    pub fn lowest_for(tools: &[Tool]) -> Self {
        let grants = |tier: &Self| tools.iter().all(|tool| tier.allows(tool.group()));
        Self::EVERY.into_iter().find(grants).unwrap_or(Self::All)
    }

    /// Whether what a session changes is committed.
    pub fn keeps_changes(self) -> bool {
        self.allows(Group::Edit)
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Read,
    Edit,
    Shell,
    /// Acts on the conversation alone, so every tier has it.
    Session,
    /// Directs children. Every tier has it, since no child's tier is above its lead's.
    Lead,
    /// Reaches MCP servers. Every tier has it, since each server names the tier that it needs.
    Mcp,
    /// Reads pages from the hosts in `sandbox.network`.
    WebFetch,
    /// Asks the workflow's search endpoint.
    WebSearch,
}

impl Group {
    pub fn is_web(self) -> bool {
        matches!(self, Self::WebFetch | Self::WebSearch)
    }

    /// Whether its calls change nothing, and so may run at once and be repeated.
    pub fn only_reads(self) -> bool {
        self == Self::Read || self.is_web()
    }
}

/// Prompts and messages name tools through this type, so that they cannot drift from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    ReadFile,
    ListDir,
    Grep,
    ShowDiff,
    FileHistory,
    ReadOutput,
    EditFile,
    ApplyPatch,
    WriteFile,
    DeleteFile,
    Bash,
    StopJob,
    SendInput,
    Lsp,
    WebFetch,
    WebSearch,
    SearchTool,
    UseTool,
    SpawnAgent,
    WaitAgents,
    CancelAgent,
    ApplyAgent,
    UpdateTodos,
    LoadSkill,
    MemorySearch,
    MemoryGet,
    SubmitResult,
}

impl Tool {
    pub const EVERY: [Self; 27] = [
        Self::ReadFile,
        Self::ListDir,
        Self::Grep,
        Self::ShowDiff,
        Self::FileHistory,
        Self::ReadOutput,
        Self::EditFile,
        Self::ApplyPatch,
        Self::WriteFile,
        Self::DeleteFile,
        Self::Bash,
        Self::StopJob,
        Self::SendInput,
        Self::Lsp,
        Self::WebFetch,
        Self::WebSearch,
        Self::SearchTool,
        Self::UseTool,
        Self::SpawnAgent,
        Self::WaitAgents,
        Self::CancelAgent,
        Self::ApplyAgent,
        Self::UpdateTodos,
        Self::LoadSkill,
        Self::MemorySearch,
        Self::MemoryGet,
        Self::SubmitResult,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::EVERY.into_iter().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadFile => "read_file",
            Self::ListDir => "list_dir",
            Self::Grep => "grep",
            Self::ShowDiff => "show_diff",
            Self::FileHistory => "file_history",
            Self::ReadOutput => "read_output",
            Self::EditFile => "edit_file",
            Self::ApplyPatch => "apply_patch",
            Self::WriteFile => "write_file",
            Self::DeleteFile => "delete_file",
            Self::Bash => "bash",
            Self::StopJob => "stop_job",
            Self::SendInput => "send_input",
            Self::Lsp => "lsp",
            Self::WebFetch => "web_fetch",
            Self::WebSearch => "web_search",
            Self::SearchTool => "search_tool",
            Self::UseTool => "use_tool",
            Self::SpawnAgent => "spawn_agent",
            Self::WaitAgents => "wait_agents",
            Self::CancelAgent => "cancel_agent",
            Self::ApplyAgent => "apply_agent",
            Self::UpdateTodos => "update_todos",
            Self::LoadSkill => "load_skill",
            Self::MemorySearch => "memory_search",
            Self::MemoryGet => "memory_get",
            Self::SubmitResult => "submit_result",
        }
    }

    pub fn group(self) -> Group {
        match self {
            Self::ReadFile
            | Self::ListDir
            | Self::Grep
            | Self::ShowDiff
            | Self::FileHistory
            | Self::ReadOutput => Group::Read,
            Self::EditFile | Self::ApplyPatch | Self::WriteFile | Self::DeleteFile => Group::Edit,
            // A language server can run the repository's code.
            Self::Bash | Self::StopJob | Self::SendInput | Self::Lsp => Group::Shell,
            Self::WebFetch => Group::WebFetch,
            Self::WebSearch => Group::WebSearch,
            Self::SearchTool | Self::UseTool => Group::Mcp,
            Self::SpawnAgent | Self::WaitAgents | Self::CancelAgent | Self::ApplyAgent => {
                Group::Lead
            }
            Self::UpdateTodos
            | Self::LoadSkill
            | Self::MemorySearch
            | Self::MemoryGet
            | Self::SubmitResult => Group::Session,
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn editing_and_executing_do_not_cover_each_other() {
        assert!(!Tier::ReadWrite.covers(Tier::Execute) && !Tier::Execute.covers(Tier::ReadWrite));
        assert!(
            Tier::EVERY.iter().all(|tier| Tier::All.covers(*tier) && tier.covers(Tier::ReadOnly))
        );
    }

    #[test]
    fn a_list_of_tools_gets_the_lowest_tier_that_has_them() {
        assert_eq!(Tier::lowest_for(&[]), Tier::ReadOnly);
        assert_eq!(Tier::lowest_for(&[Tool::Grep, Tool::Bash]), Tier::Execute);
        assert_eq!(Tier::lowest_for(&[Tool::WriteFile, Tool::Bash]), Tier::All);
    }
}
