//! Generated scripts with values in them, judged by real bash.
//!
//! The scripts use builtins only, and hold no `/`, so they cannot leave their temporary folder.

use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::HOLE;
use super::command::assemble;

/// `show` is `cat`. Running `canary`, or `>hit`, is what no value may bring about.
const PRELUDE: &str = r#"FUNCNEST=6 PATH=
show() { IFS= read -rd '' text; printf %s "$text"; }
canary() { >hit; }
eval "$1""#;

/// Means nothing to bash wherever it stands, yet goes through a variable as any odd value does.
const PLAIN: &str = "+Zq";

/// In all of these, `@` is a value, `W` a word, `S` a script and `D` the text of a here-document.
#[rustfmt::skip]
const PARTS: &[&str] = &[
    "@", "@", "'a @'", "\"a @\"", r"$'\t@\''", "\"$u@\"", "a#b", r"\'", r#"\""#, "\"'\"", "'\"'",
    r#"${u:-"}"}"#, "$((1<<2))", "\"`echo \"'\"`\"", "\\\n", "${#u}", r#""\\@""#, "')'",
];
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "printf '<%s>' xW", "printf '<%s>' xW xW", "v=W; printf '<%s>' \"$v\"", r"show <<< \<W\>",
    "a=(x@\"y @\"); printf '<%s>' \"${a[0]}\"", "[[ xW == xW ]]; echo $?", ": # it's @ \"\n:",
    "show <<E\nD\nE\n:", "show <<'E'\nD\nE\n:", "show <<-\"E\" # it's\n\tD\n\tE\n:",
    "for v in xW; do printf '<%s>' \"$v\"; done", "export v=W; printf '<%s>' \"$v\"",
];
/// Places where bash evaluates what a variable holds, or takes a second word for a command.
#[rustfmt::skip]
const TRAPS: &[&str] = &[
    ": $((1 + @))", "((@))", ": $[@]", "let v=@", "v=1 let v=@", "2>&1 command let \"v=@\"",
    "[[ @ -eq 1 ]]", "[[ ( 1 -lt \"@\" ) ]]", "[[ -v @ ]]", "a[@]=1", "a[1 + @]=1",
    "a=([1 + @]=1)", ": ${a[@ ]}", ": ${v:@}", "for ((v = @; 0; )); do :; done", ": >&@",
    "time -p [[ @ -eq 1 ]]", "if [[ a ]] then let @; fi", "<<< @", "\\let v=@", "v+=@",
];
#[rustfmt::skip]
const COMPOUNDS: &[&str] = &[
    "S; S", "S\nS", "{ S; } && { S; }", "( S )", "{ S; } | show", "if :; then S; fi",
    "case a in b) ;; a) S;; esac", "case a in (a) S;; esac", "function f { S; }; f", "g() { S; }; g",
    "printf '<%s>' \"$( S )@\"", "show < <( S )", "show <<F\n<$( S )@>\nF\n:",
];
const TEXTS: &[&str] = &["<@>", "<it's \"@\">", r"<\$u @ \\>", "<$u@>\n<@>", "<a\\\n@>"];
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "'", "\"", "\\", "$", "`", "\n", " ", "#", ";", "(", ")", "{ ", "}", "[", "]", "[[ ", " ]]", "<<",
    "=", "&", "|", "@", "case ", "esac",
];
#[rustfmt::skip]
const HOSTILE: &[&str] = &[
    "a[$(>hit)]", "$(>hit)", "`>hit`", "'", "\"", "\\", "\n", "\nE\n", "\nF\n", " ", "*", ";canary;",
    "#", ")", "{a,b}", "é", "\r", "\t", "\u{1}", "\u{7f}", "-n", "~",
];

/// One of `forms`, with each `letter` replaced by a text from `parts`.
fn filled(
    forms: impl Strategy<Value = String> + 'static,
    letter: char,
    parts: impl Strategy<Value = String> + 'static,
) -> BoxedStrategy<String> {
    let fill = move |(form, parts): (String, Vec<String>)| {
        let mut pieces = form.split(letter);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.zip(parts.iter().cycle()).fold(first, |all, (piece, part)| all + part + piece)
    };
    (forms, prop::collection::vec(parts, 2)).prop_map(fill).boxed()
}

fn one_of(texts: &'static [&str]) -> BoxedStrategy<String> {
    select(texts).prop_map(Into::into).boxed()
}

fn some_of(texts: &'static [&str]) -> BoxedStrategy<String> {
    prop::collection::vec(select(texts), 1..4).prop_map(|texts| texts.concat()).boxed()
}

fn script(commands: impl Strategy<Value = String> + 'static) -> impl Strategy<Value = String> {
    let command = filled(filled(commands, 'W', some_of(PARTS)), 'D', one_of(TEXTS));
    command.prop_recursive(3, 8, 2, |inner| filled(one_of(COMPOUNDS), 'S', inner))
}

/// Inserts a token, or else deletes a character.
fn mutated(mut script: String, edits: Vec<(Index, Option<&str>)>) -> String {
    for (index, token) in edits {
        let at = index.index(script.len());
        script.replace_range(at..at + usize::from(token.is_none()), token.unwrap_or_default());
    }
    script
}

fn render(script: &str, value: &Value) -> Option<String> {
    let values = vec![value.clone(); script.matches('@').count()];
    assemble(&script.replace('@', &HOLE.to_string()), &values).ok()
}

/// What the script prints, and whether it reached the canary.
fn run(script: &str) -> (String, bool) {
    let folder = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    bash.current_dir(&folder).stdin(Stdio::null()).args(["--norc", "-c", PRELUDE, "bash", script]);
    let printed = String::from_utf8_lossy(&bash.output().unwrap().stdout).into();
    (printed, folder.path().join("hit").exists())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default()
    })]

    /// The script with a plain word typed into it says what the author meant.
    #[test]
    fn a_value_arrives_as_if_it_were_a_plain_word(
        script in script(one_of(COMMANDS)),
        value in some_of(HOSTILE),
    ) {
        if let Some(rendered) = render(&script, &json!(value)) {
            let meant = run(&script.replace('@', PLAIN)).0.replace(PLAIN, &value);
            prop_assert_eq!(run(&rendered), (meant, false), "{}", rendered);
        } else {
            prop_assert!(script.contains("<<F"), "only here-documents within others are refused");
        }
    }

    #[test]
    fn a_value_never_becomes_code(
        script in script(prop_oneof![3 => one_of(COMMANDS), 1 => one_of(TRAPS)]),
        edits in prop::collection::vec((any::<Index>(), prop::option::of(select(TOKENS))), 0..3),
        value in prop_oneof![
            Just(json!(HOSTILE[0])),
            Just(json!(["a", "canary"])),
            some_of(HOSTILE).prop_map(Value::from),
        ],
    ) {
        // Where a list gives words, a damaged script may well start a command with one.
        let script = if value.is_array() { script } else { mutated(script, edits) };
        if let Some(rendered) = render(&script, &value) {
            prop_assert!(!run(&rendered).1, "{}", rendered);
        }
    }
}

#[test]
fn no_trap_takes_text_and_each_takes_a_number_or_says_why_not() {
    for trap in TRAPS {
        for script in [trap.to_string(), format!("function f {{ {trap}; }}; f")] {
            for value in [json!(HOSTILE[0]), json!(["a", "canary"])] {
                assert!(render(&script, &value).is_none_or(|it| !run(&it).1), "{script}");
            }
            assert!(render(&script, &json!(1)).is_some() || trap.contains("${"), "{script}");
        }
    }
}

/// A target for `scripts/fuzz.sh`. Its scripts are never run.
#[test]
fn fuzz_shell_templates() {
    bolero::check!().with_iterations(100).for_each(|bytes| {
        let script = String::from_utf8_lossy(bytes).replace(HOLE, "");
        let is_accepted = super::command::check(&script.replace('@', &HOLE.to_string())).is_ok();
        let (one, other) = ("\u{10fffd}$(a)'", "\u{10fffd}\n`b`\"");
        let [one, other] = [one, other].map(|value| render(&script, &json!(value)));
        assert!(is_accepted || one.is_none());
        // After the assignments, a script is the same whatever its values are.
        let body = |it: String| {
            let quoted = it.rsplit_once('\u{10fffd}').and_then(|(_, rest)| rest.split_once("'; "));
            quoted.map_or(it.clone(), |(_, body)| body.to_owned())
        };
        assert!(one.map(body) == other.map(body) || script.contains('\u{10fffd}'));
    });
}
