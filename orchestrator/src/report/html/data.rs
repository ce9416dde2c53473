//! The run as the page's script reads it. `scripts/common.js` has the types.
//!
//! Money is written out here, so that the script never rounds it; ticks only size the charts.

use orch_agents::money::Ticks;
use orch_base::diff::{self, Line, Side};
use orch_core::causes::{Cause, causes};
use orch_core::completion::Completion;
use orch_core::review::{Review, RunFinding};
use orch_core::state::{Item, RunState};
use orch_core::usage::Totals;
use serde_json::{Value, json};

use super::details::Details;
use crate::report::digest::{Digest, NIGHT_COLUMNS, SCRIPTED, clipped, column_cost};
use crate::report::{Forecast, findings, prose};
use crate::store::timeline::Timeline;

/// More would not show in the chart.
const MOST_POINTS: usize = 600;
const LONGEST_TEXT: usize = 16_000;

pub(super) fn run(state: &RunState, digest: &Digest, details: &Details) -> Value {
    let (timeline, cap) = (&details.timeline, state.info.cap);
    let review = &digest.review;
    let asides = findings::asides(review).into_iter();
    let asides = asides.map(|(title, list)| json!({"title": title, "findings": list}));
    let last_word = digest.items.iter().find(|it| it.is_last_word);
    let models = state.usage.by_model.iter();
    let models = models.map(|(model, totals)| json!({"model": model, "usage": usage(totals)}));
    let tasks = state.ordered_items().into_iter().map(|item| task(state, item, timeline));
    json!({
        "id": digest.id,
        "name": digest.name,
        "version": env!("CARGO_PKG_VERSION"),
        "created": digest.created.strftime("%F %R UTC").to_string(),
        "base": digest.base.short(),
        "against": digest.against,
        "verdict": {"text": digest.verdict.to_string(), "tone": digest.verdict.tone()},
        "tally": digest.tally(),
        "scripted": digest.is_scripted.then_some(SCRIPTED),
        "shortfall": digest.shortfall(),
        "causes": causes(state).iter().map(cause).collect::<Vec<_>>(),
        "nights": {"columns": NIGHT_COLUMNS, "rows": digest.nights},
        "gaps": details.gaps,
        "last_word": last_word.map(|it| prose::parse(it.result())),
        "usage": usage(&state.usage.totals),
        "spent": digest.cost.to_string(),
        "models": models.collect::<Vec<_>>(),
        "cap": cap.usd.map(|cap| json!({"ticks": cap, "text": cap.to_string()})),
        "cap_tokens": cap.tokens,
        "enforcement": state.info.enforcement(),
        "forecast": Forecast::of(state).map(|forecast| forecast.to_string()),
        "duration_ms": timeline.duration_ms,
        "resumes": timeline.resumes,
        "spending": thinned(&timeline.spending),
        "is_review": digest.is_review,
        "findings": review.open.iter().map(|it| finding(review, it)).collect::<Vec<_>>(),
        "asides": asides.collect::<Vec<_>>(),
        "review_notes": findings::notes(review),
        "added_markers": findings::added_markers(review),
        "unreviewed": digest.unreviewed,
        "tasks": tasks.collect::<Vec<_>>(),
    })
}

fn cause(Cause { example, items }: &Cause<'_>) -> Value {
    json!({"count": items.len(), "id": items[0].id, "kind": example.kind, "message": example.message})
}

fn finding(review: &Review, found: &RunFinding) -> Value {
    let it = &found.finding;
    let line = |line: &Line<'_>| {
        let is_marked =
            line.number(it.side).is_some_and(|at| (it.line..=it.last_line()).contains(&at));
        let numbers = [Side::Old, Side::New].map(|side| line.number(side));
        json!({"sign": line.sign, "numbers": numbers, "text": line.text, "is_marked": is_marked})
    };
    let hunk = diff::hunks(it.hunk.as_deref().unwrap_or_default()).concat();
    json!({
        "place": it.place(),
        "severity": it.severity,
        "title": it.title,
        "body": prose::parse(&it.body),
        "quote": it.quote,
        "hunk": hunk.iter().map(line).collect::<Vec<_>>(),
        "suggestion": it.suggestion,
        "remarks": findings::remarks(review, found),
        "tasks": found.tasks,
    })
}

fn task(state: &RunState, item: &Item, timeline: &Timeline) -> Value {
    let it = Completion::of(state, item);
    json!({
        "id": it.id,
        "is_child": it.parent.is_some(),
        "status": it.status,
        "notes": it.notes(),
        "error": it.error.map(|it| json!({"kind": it.kind, "message": it.message})),
        "summary": it.summary.map(|summary| clipped(summary, LONGEST_TEXT)),
        "model": it.model,
        "turns": it.turns,
        "tool_calls": it.tool_calls,
        "denials": it.denials,
        "duration_ms": it.duration_ms,
        "branch": it.branch,
        "merged": it.merged,
        "usage": it.cost().map(|_| usage(&it.usage.totals)),
        "phases": timeline.phases.get(it.id).map_or(&[][..], Vec::as_slice),
        "spans": timeline.spans.get(it.id).map_or(&[][..], Vec::as_slice),
    })
}

fn usage(totals: &Totals) -> Value {
    json!({
        "cost": column_cost(totals.cost()),
        "caveats": totals.caveats().collect::<Vec<_>>(),
        "ticks": totals.taken.usd,
        "capped_tokens": totals.taken.tokens,
        "requests": totals.requests,
        "input": totals.tokens.input,
        "cache_read": totals.tokens.cache_read,
        "cache_write": totals.tokens.cache_write,
        "output": totals.tokens.output,
    })
}

fn thinned(points: &[(u64, Ticks)]) -> Vec<(u64, Ticks)> {
    let size = points.len().div_ceil(MOST_POINTS).max(1);
    points.chunks(size).filter_map(|chunk| chunk.last().copied()).collect()
}
