//! The tool that ends a session.

use orch_agents::failure::Failure;
use orch_agents::message::{ToolCall, ToolSpec, without_thinking};
use orch_agents::settings::OutputSpec;
use orch_agents::tool::Tool;
use orch_base::secrets::Masker;
use orch_protocol::transcript::{Answer, Effect, Submission};
use orch_tools::findings::{self, Grounding};
use orch_tools::schema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Session;
use super::own_tools::arguments;
use crate::context::view::{error, success};

pub(super) fn spec(output: Option<&OutputSpec>) -> ToolSpec {
    let mut parameters = json!({
        "type": "object",
        "properties": {
            "summary": {
                "type": "string",
                "description": "What you did or found, how you checked it, and what is left.",
            },
            "blocked": {
                "type": "boolean",
                "description": "True if the task cannot be done. It then fails.",
            },
        },
        "required": ["summary"],
    });
    let mut description = "Ends the task with its result.".to_owned();
    if let Some(output) = output {
        schema::embed(output, &mut parameters);
        description += " `output` is required unless you are blocked.";
    }
    ToolSpec { name: Tool::SubmitResult.name().into(), description, parameters: parameters.into() }
}

impl Session<'_> {
    /// `failed_call` is a call that failed in the same reply.
    pub(super) async fn submit(
        &mut self,
        call: &ToolCall,
        failed_call: Option<&ToolCall>,
    ) -> Result<Answer, Failure> {
        let judge = |call| answer(call, self.output, failed_call, self.masker);
        let mut answer = judge(call);
        let coerced;
        if matches!(answer.effect, Effect::Malformed | Effect::InvalidOutput) {
            coerced = ToolCall { arguments: coerce(&call.arguments, self.output), ..call.clone() };
            answer = judge(&coerced);
        }
        if let Effect::Submitted(submission) = &mut answer.effect
            && matches!(self.output, Some(OutputSpec::Findings))
            && !submission.output.is_null()
        {
            self.journal.settle().await?;
            let (worktree, permissions) = (&*self.worktree, &self.spec.permissions);
            let grounding =
                Grounding::new(worktree, self.toolbox.history(), self.masker, permissions);
            let grounded = grounding.check(&submission.output).await?;
            if let Some(complaint) = findings::complaint(&grounded)
                && !submission.blocked
                && self.can_return_findings()
            {
                let result = error(call, self.masker.mask(&complaint));
                return Ok(Answer { result, effect: Effect::Ungrounded });
            }
            submission.dropped_findings = grounded.unplaced_count();
            submission.output = json!(grounded);
        }
        Ok(answer)
    }

    /// False if there may be no further turn, since the valid findings would then be lost.
    fn can_return_findings(&self) -> bool {
        let state = self.journal.state();
        !state.loop_guard.was_sent_ungrounded
            && state.turns_used() < self.spec.max_turns
            && !self.journal.receipt().is_some_and(|receipt| receipt.budget_is_low)
    }
}

fn answer(
    call: &ToolCall,
    expected: Option<&OutputSpec>,
    failed_call: Option<&ToolCall>,
    masker: &Masker,
) -> Answer {
    #[derive(Deserialize)]
    struct Arguments {
        summary: String,
        #[serde(default)]
        output: Value,
        blocked: Option<bool>,
    }
    let shape = match expected {
        Some(_) => "{summary: string, output, blocked?: boolean}",
        None => "{summary: string, blocked?: boolean}",
    };
    let Arguments { summary, output, blocked } = match arguments(call, shape, masker) {
        Ok(arguments) => arguments,
        Err(answer) => return *answer,
    };
    let blocked = blocked.unwrap_or(false);
    if let Some(failed) = failed_call.filter(|_| !blocked) {
        let text = format!(
            "Not accepted: the call of {} in the same reply failed. Read its result, then carry on \
             or submit again.",
            failed.name
        );
        return Answer { result: error(call, text), effect: Effect::None };
    }
    let mut output = match expected.map(|expected| check(output, expected, masker)) {
        Some(Ok(output)) => output,
        Some(Err(mismatches)) if !blocked => {
            let text = format!("`output` does not match its schema. Submit again.\n{mismatches}");
            return Answer { result: error(call, text), effect: Effect::InvalidOutput };
        }
        Some(Err(_)) | None => Value::Null,
    };
    masker.mask_json(&mut output);
    let summary = masker.mask(without_thinking(&summary)).into_owned();
    let submission = Submission { summary, output, blocked, dropped_findings: 0 };
    Answer { result: success(call, "Received."), effect: Effect::Submitted(submission) }
}

/// The output, or what is wrong with it.
fn check(output: Value, expected: &OutputSpec, masker: &Masker) -> Result<Value, String> {
    match schema::check(&output, expected, masker) {
        Ok(()) => Ok(output),
        Err(_) if output.is_null() => Err("`output` is missing.".into()),
        Err(mismatches) => Err(mismatches),
    }
}

/// The arguments, with unambiguous mistakes corrected.
fn coerce(arguments: &str, expected: Option<&OutputSpec>) -> String {
    let Ok(mut given) = serde_json::from_str(arguments) else { return arguments.into() };
    let parameters = spec(expected).parameters;
    schema::coerce(&mut given, &parameters);
    // The fields of `output` may have been given beside `summary`.
    if let Value::Object(fields) = &mut given
        && expected.is_some()
        && !fields.contains_key("output")
    {
        let is_own = |(name, _): &(String, Value)| matches!(&**name, "summary" | "blocked");
        let (own, output): (Map<_, _>, _) = std::mem::take(fields).into_iter().partition(is_own);
        *fields = own;
        if !output.is_empty() {
            fields.insert("output".into(), output.into());
            schema::coerce(&mut given, &parameters);
        }
    }
    given.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_with_one_meaning_are_mended() {
        let row = json!({"properties": {"n": {"type": "integer"}, "level": {"enum": ["low"]},
                                        "note": {"type": "string"}}, "type": "object"});
        let schema = json!({"type": "object", "required": ["rows"],
                            "properties": {"rows": {"type": "array", "items": row}}});
        let expected = OutputSpec::Schema(schema);
        let right = json!({"rows": [{"n": 1, "level": "low", "note": "[2]"}]});
        let row = json!({"n": "1", "level": "Low", "note": "[2]"});
        for slips in [
            json!({"summary": "s", "blocked": "False", "output": right.to_string()}),
            json!({"summary": "s", "blocked": false, "output": {"rows": json!([row]).to_string()}}),
            json!({"summary": "s", "blocked": false, "rows": row}),
            json!({"summary": "s", "blocked": false, "output": [row]}),
            json!(json!({"summary": "s", "blocked": false, "output": right}).to_string()),
        ] {
            let coerced: Value = coerce(&slips.to_string(), Some(&expected)).parse().unwrap();
            assert_eq!(
                coerced,
                json!({"summary": "s", "blocked": false, "output": right}),
                "{slips}"
            );
        }
        let prose = json!({"summary": "s", "output": {"rows": "none found"}}).to_string();
        assert_eq!(coerce(&prose, Some(&expected)), prose);
    }
}
