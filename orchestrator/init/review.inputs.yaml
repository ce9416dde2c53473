# Tunes `orch run review` for this repository. Every key is optional.
# It is read from the branch that a change goes into, so a change cannot loosen its own review.
# To try an edit before it is merged, run `orch run review --config-from .`.

# The cap for one review, in US dollars. In CI, the job's own cap takes its place.
budget: 10

# The least severity to report: low, medium, high or critical.
min_severity: low

# What to review, and what to leave out of that.
# paths: ["src/**", "migrations/**"]
# exclude: [vendor, "**/*.snap"]

# Your team's rules. Longer ones can go in REVIEW.md.
# rules:
#   - Every query on a tenant's table filters by tenant_id.

# Without `model`, orch uses the provider whose key is set.
# model: anthropic/claude-sonnet-5-5

# A cheaper model for a package with at most `small_change` changed lines.
# small_model: anthropic/claude-haiku-5-5
# small_change: 30

# A stronger model for a package whose change touches one of `risky_paths`.
# risky_model: anthropic/claude-opus-5-5
# risky_paths: [auth, "**/*.sql"]
