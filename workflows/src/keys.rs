//! Every key of the language. The reader and the JSON Schema both work from these tables.
//!
//! To add a key, list it here, read it in `compile`, and describe it in `docs/`.
//! Tests fail until all three are done.

use orch_agents::agent::BUILT_IN;
use orch_agents::language_server::PRESETS;
use orch_agents::provider::cloud::Cloud;

/// One kind of map.
pub(crate) struct Section {
    /// How a message refers to it.
    pub(crate) title: &'static str,
    pub(crate) keys: &'static [Key],
    /// Whether keys that start with `x-` are ignored.
    pub(crate) extensible: bool,
}

pub(crate) struct Key {
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    pub(crate) description: &'static str,
}

/// What an editor should accept as a key's value.
pub(crate) enum Shape {
    Anything,
    Text,
    /// One text or a list of them.
    Texts,
    Boolean,
    Count,
    /// Money or a duration: a number, or text such as `$2` and `30m`.
    Quantity,
    List,
    JsonSchema,
    Choice(&'static [&'static str]),
    Map(&'static Section),
    /// Names of the writer's choosing, each with a value of this shape.
    Named(&'static Shape),
    /// One value of this shape or a list of them.
    Many(&'static Shape),
    Either(&'static [Shape]),
}

use Shape::{
    Anything, Boolean, Choice, Count, Either, JsonSchema, List, Many, Map, Named, Quantity, Text,
    Texts,
};

impl Section {
    const fn new(title: &'static str, keys: &'static [Key]) -> Self {
        Self { title, keys, extensible: false }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.keys.iter().map(|key| key.name)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }
}

const fn key(name: &'static str, shape: Shape, description: &'static str) -> Key {
    Key { name, shape, description }
}

pub(crate) const TIERS: &[&str] = &["read-only", "read-write", "execute", "all"];
pub(crate) const SEVERITIES: &[&str] = &["low", "medium", "high", "critical"];
pub(crate) const EFFORTS: &[&str] = &["low", "medium", "high", "xhigh", "max"];
pub(crate) const DATA_ZONES: &[&str] = &["us", "eu", "apac", "us-gov"];
pub(crate) const SERVICE_TIERS: &[&str] = &["standard", "flex"];
pub(crate) const APIS: &[&str] =
    &["openai-chat", "openai-responses", "anthropic-messages", "script"];
pub(crate) const INPUT_TYPES: &[&str] = &["string", "number", "boolean", "list"];
pub(crate) const GROUPINGS: &[&str] = &["directory", "package", "owner"];
pub(crate) const EDIT_FORMATS: &[&str] = &["replace", "hashline", "patch"];
pub(crate) const ON_ERROR: &[&str] = &["deny", "continue"];

const DESCRIPTION: Key = key("description", Text, "What it is for.");
const DEFAULT_MODEL: Key = key("model", Text, "The default model, as provider/model.");
const PROVIDERS: Key = key("providers", Named(&Map(&PROVIDER)), "Model servers, by name.");
const MODELS: Key = key("models", Named(&Map(&MODEL)), "Limits and prices, by provider/model.");
const DEFAULT_ENGINE: Key =
    key("engine", Text, "The default agent program: orch, claude-code, codex or one of `engines`.");
const ENGINES: Key =
    key("engines", Named(&Map(&ENGINE)), "Agent programs that speak ACP, by name.");
const EFFORT: Key = key("effort", Choice(EFFORTS), "How hard the model should think.");
const MAX_TURNS: Key = key("max_turns", Count, "The most turns of one session. Default 100.");
const SANDBOX_KEY: Key =
    key("sandbox", Either(&[Map(&SANDBOX), Boolean]), "What commands may reach.");
const PERMISSIONS_KEY: Key = key("permissions", Map(&PERMISSIONS), "Rules for agents' tool calls.");

pub(crate) const WORKFLOW: Section = Section {
    title: "a workflow",
    keys: &[
        key("name", Text, "Names its runs. Default: the file's name."),
        DESCRIPTION,
        key("tasks", Named(&Map(&TASK)), "The tasks, by name."),
        key("inputs", Named(&Map(&INPUT)), "Values that `-i NAME=VALUE` sets, by name."),
        DEFAULT_MODEL,
        key(
            "budget",
            Either(&[Map(&RUN_BUDGET), Choice(&["none"])]),
            "The cap for the whole run, across resumes. Default $25.",
        ),
        key("timeout", Quantity, "The longest that one invocation may take, such as 1h30m."),
        key("concurrency", Count, "How many tasks run at once. Default 8."),
        key("max_failures", Count, "Cancel the rest after this many failed tasks."),
        PROVIDERS,
        MODELS,
        DEFAULT_ENGINE,
        ENGINES,
        key("agents", Named(&Map(&AGENT)), "Agents, by name."),
        SANDBOX_KEY,
        PERMISSIONS_KEY,
        key("context", Map(&CONTEXT), "When long conversations are trimmed and summarized."),
        key("workspace", Map(&WORKSPACE), "How a worktree is prepared for commands."),
        key("hooks", Named(&Many(&Map(&HOOK))), "Commands to run at events such as pre_tool_use."),
        key("mcp", Named(&Map(&MCP_SERVER)), "MCP servers, by name."),
        key(
            "lsp",
            Either(&[Many(&Choice(PRESETS)), Named(&Map(&LANGUAGE_SERVER))]),
            "Language servers: a list of presets, or servers by name.",
        ),
        key("web_search", Either(&[Text, Map(&WEB_SEARCH)]), "The address of a SearXNG server."),
        key("min_severity", Text, "Leave out findings that are less severe than this."),
        key(
            "memory",
            Either(&[Boolean, Map(&MEMORY)]),
            "Keep notes for this repository between runs. Default false.",
        ),
        key("version", Count, "The version of the language: 1."),
    ],
    extensible: true,
};

pub(crate) const MEMORY: Section = Section::new(
    "`memory`",
    &[key(
        "embeddings",
        Text,
        "An embedding model, as provider/model, to search notes by meaning.",
    )],
);

pub(crate) const USER_CONFIG: Section = Section {
    extensible: true,
    ..Section::new("the user config", &[DEFAULT_MODEL, PROVIDERS, MODELS, DEFAULT_ENGINE, ENGINES])
};

pub(crate) const TASK: Section = Section {
    title: "a task",
    keys: &[
        key("prompt", Text, "What an agent should do."),
        key("prompt_file", Text, "A file that holds the prompt, relative to the workflow."),
        key("run", Either(&[Text, Boolean]), "A command for `bash -eo pipefail`."),
        key("merge", Texts, "Tasks or items whose changes to combine."),
        key("needs", Texts, "Tasks that must succeed first."),
        key("if", Either(&[Text, Boolean]), "An expression; an item is skipped if it is false."),
        key("for_each", Either(&[List, Text, Map(&FOR_EACH)]), "Run once for each item."),
        key("agent", Text, "The agent. Default: general-purpose."),
        key("model", Texts, "The model, as provider/model, or one for each attempt."),
        key("routes", Many(&Map(&ROUTE)), "Other models, for the items that meet a condition."),
        key("engine", Texts, "The agent program, or one for each attempt."),
        key(
            "output",
            Either(&[JsonSchema, Choice(&["findings", "json", "lines"])]),
            "The shape of its result.",
        ),
        key("filters", Boolean, "Its findings replace those of the tasks it needs. Default true."),
        key("from", Text, "The task or item whose commit this starts from, or `base`."),
        key("fork", Text, "The task or item whose conversation this continues a copy of."),
        key("verify", Many(&Either(&[Text, Boolean])), "Commands that must pass on the result."),
        key("verify_each", Many(&Text), "Globs. A merge verifies each changed file that matches."),
        key("verify_timeout", Quantity, "The longest that one `verify` may take. Default 30m."),
        key("protect_tests", Either(&[Boolean, Text]), "Existing tests may not be changed."),
        key("attempts", Count, "How many tries in all. Default: 3 with `verify`, else 1."),
        key(
            "paths",
            Texts,
            "Globs that it may change; `!` excludes. Any other change fails the attempt.",
        ),
        key("delegates", Texts, "Agents that it may spawn."),
        key("cache", Boolean, "Reuse a stored result. Default: on for read-only tasks."),
        key("branch", Text, "For a merge: the branch to make."),
        key("subject", Text, "For a merge: the subject of each item's commit."),
        key("resolve", Text, "For a merge: the agent that resolves conflicts."),
        key("group_by", Choice(GROUPINGS), "For a merge: make one branch for each group."),
        key("batch_size", Count, "For a merge: the most items on one branch."),
        key("allow_failure", Boolean, "Its failure blocks nothing and does not fail the run."),
        key("tier", Choice(TIERS), "Narrows the agent's tier."),
        EFFORT,
        key("budget", Map(&BUDGET), "The cap for each item."),
        key("timeout", Quantity, "The longest that each item may take, such as 30m."),
        MAX_TURNS,
        key("concurrency", Count, "How many of its items run at once."),
        key("max_failures", Count, "Cancel its other items after this many have failed."),
        key("env", Named(&Either(&[Quantity, Boolean])), "Environment variables for its commands."),
        SANDBOX_KEY,
        PERMISSIONS_KEY,
        DESCRIPTION,
    ],
    extensible: false,
};

pub(crate) const ROUTE: Section = Section::new(
    "a route",
    &[
        key("if", Either(&[Text, Boolean]), "An expression. The first route that holds is taken."),
        key("model", Text, "The model, as provider/model. If it is empty, the route is skipped."),
    ],
);

pub(crate) const FOR_EACH: Section = Section {
    title: "`for_each`",
    keys: &[
        key("files", Texts, "Globs of tracked files, from the repository's root."),
        key("packages", Boolean, "One item for each package of the repository."),
        key("changed_since", Text, "Only what changed since the merge base with this ref."),
        key("dependents", Either(&[Boolean, Text]), "Also packages that depend on a changed one."),
        key("group_by", Text, "One item for each `directory`, `package` or `owner`."),
        key("batch_size", Count, "The most files in one item."),
        key("containing", Text, "A regular expression that a file's text must match."),
        key(
            "order",
            Choice(&["dependencies"]),
            "Each package starts from its dependencies' results.",
        ),
        key("exclude", Texts, "Globs of files to leave out."),
        key("task", Text, "A fan-out whose items this follows one by one."),
    ],
    extensible: false,
};

pub(crate) const AGENT: Section = Section {
    title: "an agent",
    keys: &[
        DESCRIPTION,
        key("extends", Choice(BUILT_IN), "A built-in agent whose prompt and tier it starts from."),
        key("prompt", Text, "Its system prompt. In an agent file, the body."),
        key("tier", Choice(TIERS), "What it may do. Default: the lowest that covers its tools."),
        key("tools", Texts, "The tools that it is limited to."),
        key("model", Text, "Its model, as provider/model, or `inherit`."),
        key("engine", Text, "The agent program that runs it."),
        EFFORT,
        MAX_TURNS,
        key("edit_format", Choice(EDIT_FORMATS), "How it edits files. Default: replace."),
        key("name", Text, "What tasks call it."),
        key("disallowedTools", Texts, "Tools that it does not get."),
        key("maxTurns", Count, "Claude Code's spelling of `max_turns`."),
    ],
    extensible: true,
};

pub(crate) const ENGINE: Section = Section::new(
    "an engine",
    &[
        key("acp", List, "The program and the arguments that start it as an ACP agent."),
        key("env", Named(&Either(&[Quantity, Boolean])), "Its variables."),
        key("state", Texts, "Where it stores conversations, below its home folder."),
    ],
);

pub(crate) const INPUT: Section = Section::new(
    "an input",
    &[
        key("default", Anything, "Its value when `-i` gives none. Without one it is required."),
        key("type", Choice(INPUT_TYPES), "Default: string."),
        DESCRIPTION,
    ],
);

const USD: Key = key("usd", Quantity, "US dollars.");
const TOKENS: Key = key("tokens", Count, "Tokens of every kind together.");

pub(crate) const BUDGET: Section = Section::new("a task's budget", &[USD, TOKENS]);

pub(crate) const RUN_BUDGET: Section = Section::new(
    "the run's budget",
    &[
        USD,
        TOKENS,
        key(
            "soft",
            Boolean,
            "Reserve only the output limit for models that can bill past it, so that more \
             requests run at once and the cap can be passed. Default false.",
        ),
    ],
);

pub(crate) const PROVIDER: Section = Section::new(
    "a provider",
    &[
        key("api", Choice(APIS), "The protocol that it speaks."),
        key("base_url", Text, "Its address, up to and including the version: https://…/v1."),
        key("api_key_env", Text, "The name of the variable that holds its key."),
        key(
            "api_key_command",
            Text,
            "A command that prints its key. It is run again as the key expires.",
        ),
        key("cloud", Choice(Cloud::NAMES), "The cloud that it is in, if its name is another."),
        key("region", Text, "For Bedrock and Vertex AI: the region."),
        key("project", Text, "For Vertex AI: the project's id."),
        key("resource", Text, "For Azure: the resource's name."),
        key(
            "data_zone",
            Choice(DATA_ZONES),
            "For Azure: the data zone of its deployments, which sets their price.",
        ),
        key("headers", Named(&Quantity), "Further headers for each request."),
        key("requests_per_minute", Count, "Stay under this many requests a minute."),
        key("tokens_per_minute", Count, "Stay under this many tokens a minute."),
        key("max_concurrent", Count, "The most requests in flight."),
        key("idle_timeout", Quantity, "Give up on a reply that is silent for this long."),
        key("outage_timeout", Quantity, "How long to wait out an outage. Default 1h."),
        key("file", Text, "For `api: script`: the file of replies."),
    ],
);

pub(crate) const MODEL: Section = Section::new(
    "a model",
    &[
        key("context_window", Count, "How many tokens it can hold."),
        key("max_output_tokens", Count, "The longest reply to ask for."),
        key("price", Map(&PRICE), "US dollars for a million tokens."),
        key(
            "service_tier",
            Choice(SERVICE_TIERS),
            "`flex` is cheaper and slower. Default `standard`.",
        ),
        key("flex_price", Map(&PRICE), "The price at the flex tier."),
        key(
            "step_up_after",
            Quantity,
            "Use the standard tier once flex has had no capacity for this long.",
        ),
        key("fallback", Texts, "The models that answer while this one is down or rate-limited."),
        key(
            "fallback_after",
            Quantity,
            "How long it may fail before a fallback answers. Default 30s.",
        ),
    ],
);

pub(crate) const PRICE: Section = Section::new(
    "a price",
    &[
        key("input", Quantity, "For input."),
        key("output", Quantity, "For output, reasoning included."),
        key("cache_read", Quantity, "For input read from the cache. Default: the input price."),
        key("cache_write", Quantity, "For input written to the cache. Default: the input price."),
    ],
);

pub(crate) const SANDBOX: Section = Section::new(
    "`sandbox`",
    &[
        key(
            "network",
            Either(&[Boolean, Texts]),
            "True, or a list of `host`, `*.domain` and `host:port`. Default false.",
        ),
        key("env", Texts, "Names of variables to pass through."),
        key("readable", Texts, "Further paths to read, absolute or starting with ~/."),
        key("writable", Texts, "Further paths to write, absolute or starting with ~/."),
        key("memory", Text, "The most memory that a command may use, such as 4GB."),
        key("processes", Count, "The most processes and threads that a command may have."),
        key("disk", Text, "The most disk space that a task's commands may fill, such as 20GB."),
    ],
);

pub(crate) const PERMISSIONS: Section = Section::new(
    "`permissions`",
    &[
        key("allow", Texts, "A tool group with any of these rules is limited to them."),
        key("deny", Texts, "Calls to refuse, such as Bash(git push *). Deny wins."),
    ],
);

pub(crate) const CONTEXT: Section = Section::new(
    "`context`",
    &[
        key(
            "prune_at",
            Count,
            "Percent of the window from which old results are trimmed. Default 50.",
        ),
        key("compact_at", Count, "Percent of the window at which to summarize. Default 85."),
        key("model", Text, "The model that summarizes. Default: the session's own."),
        key("two_pass", Boolean, "Prepare summaries in the background. Default false."),
    ],
);

pub(crate) const WORKSPACE: Section = Section::new(
    "`workspace`",
    &[
        key("setup", Text, "A command that prepares a worktree, such as `npm ci`."),
        key("keep", Texts, "Ignored paths that pass from task to task, but not to `verify`."),
    ],
);

pub(crate) const HOOK: Section = Section::new(
    "a hook",
    &[
        key("run", Text, "A command that gets the event as JSON on standard input."),
        key("matcher", Text, "A regular expression for the tool's name, or else the task's."),
        key("timeout", Quantity, "The longest that it may take. Default 60s."),
        key("on_error", Choice(ON_ERROR), "Default: deny for pre_tool_use, else continue."),
    ],
);

pub(crate) const MCP_SERVER: Section = Section::new(
    "an MCP server",
    &[
        key("command", Text, "The program that serves on standard input and output."),
        key("args", List, "Its arguments."),
        key("env", Named(&Either(&[Quantity, Boolean])), "Its variables; ${NAME} passes one on."),
        key("url", Text, "The address of a streamable HTTP server."),
        key("headers", Named(&Quantity), "Headers for each request; ${NAME} reads a variable."),
        key("tier", Choice(TIERS), "The lowest tier that may use it. Default: all."),
    ],
);

pub(crate) const LANGUAGE_SERVER: Section = Section::new(
    "a language server",
    &[
        key("command", Text, "The program. Default: its preset's, or else its name."),
        key("args", List, "Its arguments."),
        key("env", Named(&Either(&[Quantity, Boolean])), "Its variables."),
        key(
            "extensions",
            Either(&[Texts, Named(&Text)]),
            "The extensions of the files that it serves, or a language id for each.",
        ),
        key("initialization_options", Named(&Anything), "What it is sent when it starts."),
        key("settings", Named(&Anything), "Its configuration, by section."),
        key("wait", Quantity, "How long an edit waits for its errors. Default 10s."),
        key("timeout", Quantity, "The longest that a call of `lsp` may take. Default 60s."),
        key("max_running", Count, "How many of it one worker may run. Default 8."),
    ],
);

pub(crate) const WEB_SEARCH: Section = Section::new(
    "`web_search`",
    &[
        key("url", Text, "The address of a server with SearXNG's API."),
        key("headers", Named(&Quantity), "Headers for each request; ${NAME} reads a variable."),
    ],
);

pub(crate) const SCRIPT: Section = Section {
    extensible: true,
    ..Section::new(
        "a script",
        &[
            key("sessions", List, "A conversation follows the first of these that matches it."),
            key("summary", Text, "The answer to every compaction request."),
        ],
    )
};

pub(crate) const SCRIPT_SESSION: Section = Section::new(
    "a script's session",
    &[key("when", Texts, "Text that the prompt must contain."), key("replies", List, "In order.")],
);

pub(crate) const SCRIPT_REPLY: Section = Section::new(
    "a script's reply",
    &[key("text", Text, "What the model says."), key("calls", List, "The tools that it calls.")],
);
