//! Lower-case phrases that identify each kind of provider error.

pub(super) const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
    "billing_hard_limit",
    "credit balance is too low",
    "reached your specified",
    "insufficient balance",
    "spending limit",
    "spending cap",
    "spend cap",
    "credits are depleted",
    "insufficient credits",
    "insufficient_balance",
    "insufficient funds",
    "out of credits",
    "billing_disabled",
];
/// A limit that the operator of a gateway such as LiteLLM has set.
pub(super) const BUDGET_SPENT: &[&str] = &[
    "budget_exceeded",
    "budget has been exceeded",
    "exceededbudget",
    "exceeded budget",
    "crossed budget",
];
/// In the id of a Gemini quota, and in the texts of OpenRouter and Bedrock.
pub(super) const DAILY_QUOTA: &[&str] = &["perday", "-per-day", "too many tokens per day"];
/// Gemini and xAI answer a bad key with 400, and AWS with 403.
pub(super) const BAD_KEY: &[&str] = &[
    "authentication_error",
    "invalid_api_key",
    "api key not valid",
    "api key expired",
    "valid api key",
    "incorrect api key",
    "expiredtoken",
    "token has expired",
    "unrecognizedclient",
    "invalidsignature",
    "security token included in the request",
];
/// In a cloud, a model or its API has to be turned on, and allowed for a role.
pub(super) const NOT_ENABLED: &[&str] =
    &["accessdeniedexception", "service_disabled", "iam_permission_denied"];
pub(super) const NO_MODEL: &[&str] = &[
    "model_not_found",
    "model not found",
    "model not exist",
    "not a valid model",
    "invalid model",
    "model identifier is invalid",
    "on-demand throughput isn",
    "deploymentnotfound",
];
pub(super) const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "exceed context limit",
    "context_length_exceeded",
    "exceeds the context window",
    "maximum context length is",
    "maximum prompt length is",
    "exceeds the maximum number of tokens allowed",
    "exceeds the available context size",
    "exceed_context_size_error",
    "request_too_large",
    // OpenAI's 429 for one request above the limit per minute, which no waiting cures.
    "request too large",
];
/// These mean a full window too, but in a 429 they mean a rate limit.
pub(super) const TOO_LONG: &[&str] = &[
    "context window",
    "contextwindowexceeded",
    "context_window_exceeded",
    "context length",
    "context size",
    "input is too long",
    "prompt too long",
    "too many tokens",
    "too many input tokens",
    "token limit",
    "reduce the length of the messages",
    "maximum model length",
    "range of input length",
];
/// The server could not parse the model's output. A retry may succeed.
pub(super) const BAD_SAMPLE: &[&str] = &[
    "tool_use_failed",
    "output_parse_failed",
    "error parsing tool call",
    "failed to parse tool call",
    "malformed_function_call",
];
pub(super) const SAFETY: &[&str] = &[
    "policy_violation",
    "bio_policy",
    "cyber_policy",
    "content_filter",
    "contentpolicyviolation",
    "invalid_prompt",
    "moderation",
    "flagged",
];
pub(super) const WRONG_REGION: &[&str] = &["data_residency_mismatch"];

/// The HTTP status equivalent to an error inside a 200, by its type or code.
pub(super) const STATUS_OF: &[(&[&str], u16)] = &[
    (&["rate_limit", "ratelimit", "too_many_requests", "throttl"], 429),
    (&["overloaded"], 529),
    (&["authentication_error"], 401),
    (&["permission_error"], 403),
    (&["invalid_request", "_image", "image_"], 400),
];
pub(super) const STALE_REASONING: &[&str] = &[
    "bound to a different conversation",
    "`signature` in `thinking`",
    "`redacted_thinking` block",
    "invalid_encrypted_content",
    "encrypted content",
    "encrypted_content",
    "prefix_mismatch",
    "required 'reasoning' item",
    "items are not persisted",
    "thought_signature",
    "thought signature",
    "reasoning_content",
];
/// OpenRouter says so with a 404, and llama.cpp with a 500.
pub(super) const NO_IMAGES: &[&str] = &["image input"];
