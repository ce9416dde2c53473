//! Reads a task's result from an engine's last message.

use orch_agents::message::without_thinking;
use orch_agents::settings::OutputSpec;
use orch_base::secrets::Masker;
use orch_protocol::transcript::Submission;
use orch_tools::schema;
use serde_json::{Deserializer, Value};

/// How a line of the last message starts if the task cannot be done.
pub(crate) const BLOCKED: &str = "BLOCKED:";
const FENCE: &str = "```";
/// Each is parsed, so a message full of fences must not take long.
const MOST_FENCES: usize = 16;

/// The error is what to tell the agent.
pub(crate) fn read(
    message: &str,
    expected: Option<&OutputSpec>,
    masker: &Masker,
) -> Result<Submission, String> {
    let message = without_thinking(message);
    let mut lines = [0].into_iter().chain(message.match_indices('\n').map(|(at, _)| at + 1));
    let reason = lines.find_map(|at| {
        message[at..].trim_start_matches(['*', '#', '`', ' ']).strip_prefix(BLOCKED)
    });
    let (summary, mut output) = match (reason, expected) {
        (Some(reason), _) => (reason.trim_start_matches(['*', '`']), Value::Null),
        (None, None) => (message, Value::Null),
        (None, Some(expected)) => {
            let (summary, mut output) = split(message).ok_or(
                "Your last message must end with the result, as valid JSON in a fenced `json` block.",
            )?;
            schema::coerce(&mut output, &schema::of(expected));
            schema::check(&output, expected, masker).map_err(|mismatches| {
                format!("The result does not match its schema. Give all of it again.\n{mismatches}")
            })?;
            (summary, output)
        }
    };
    masker.mask_json(&mut output);
    let summary = masker.mask(summary.trim()).into_owned();
    Ok(Submission { summary, output, blocked: reason.is_some(), dropped_findings: 0 })
}

/// The text before the last block of JSON, and that block. A message may also be JSON alone.
fn split(message: &str) -> Option<(&str, Value)> {
    let lines = message.rmatch_indices('\n').map(|(at, _)| at + 1).chain([0]);
    let fences = lines.filter(|at| message[*at..].trim_start_matches(' ').starts_with(FENCE));
    let block = |at: usize| {
        let (language, rest) = message[at..].split_once('\n')?;
        let mut values = Deserializer::from_str(rest).into_iter();
        let value = values.next()?.ok();
        let is_json = ["", "json"]
            .iter()
            .any(|it| language.trim_matches(['`', ' ', '\r']).eq_ignore_ascii_case(it));
        let is_closed = rest[values.byte_offset()..].trim_start().starts_with(FENCE);
        Some((&message[..at], value.filter(|_| is_json && is_closed)?))
    };
    let mut fences = fences.take(MOST_FENCES);
    // An earlier block, such as an example, must not stand in for a last one that is broken.
    let last_json = fences.clone().find(|at| {
        message[*at..]
            .trim_start_matches([' ', '`'])
            .get(..4)
            .is_some_and(|it| it.eq_ignore_ascii_case("json"))
    });
    match last_json {
        Some(at) => block(at),
        None => fences.find_map(block).or_else(|| Some(("", message.parse().ok()?))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(message: &str) -> Result<(String, Value, bool), String> {
        let schema =
            json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        let found = super::read(message, Some(&OutputSpec::Schema(schema)), &Masker::new([]))?;
        Ok((found.summary, found.output, found.blocked))
    }

    #[test]
    fn the_result_is_the_last_block_however_it_is_written() {
        for (message, summary) in [
            ("Done.\n```json\n{\"n\": 1}\n```", "Done."),
            ("Done.\r\n```JSON\r\n{\"n\": \"1\"}\r\n```\r\nBye.", "Done."),
            (
                "```json\n{\"n\": 2}\n```\nOr:\n  ```json\n{\"n\": 1}\n  ```",
                "```json\n{\"n\": 2}\n```\nOr:",
            ),
            ("Done.\n````\n{\"n\": 1}\n````", "Done."),
            ("<think>Hm.</think>{\"n\": 1}", ""),
        ] {
            assert_eq!(read(message), Ok((summary.into(), json!({"n": 1}), false)), "{message}");
        }
        let code = json!({"n": 1, "body": "Write:\n```json\n{}\n```"});
        assert_eq!(read(&format!("```json\n{code:#}\n```")).unwrap().1, code);
    }

    #[test]
    fn a_missing_broken_or_wrong_result_is_sent_back() {
        for message in
            ["Done.", "```json\n{\"n\": 1}\n```\n```json\n{\"n\": 2,\n```", "```json\n{\"n\": 1}"]
        {
            assert!(read(message).unwrap_err().contains("valid JSON"), "{message}");
        }
        assert!(read("{\"n\": []}").unwrap_err().contains("output/n"));
    }

    #[test]
    fn a_blocked_agent_needs_no_output() {
        for message in ["**BLOCKED:** no database", "I tried.\n\nBLOCKED: no database"] {
            assert_eq!(read(message), Ok(("no database".into(), Value::Null, true)));
        }
    }
}
