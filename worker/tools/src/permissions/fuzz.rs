//! Generated scripts, judged by real bash: one that a deny rule lets through must not run what the
//! rule names.
//!
//! The scripts hold no loop and no `/`, and find no programs but `mark` and a few wrappers.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::tests::policy;
use super::{Permissions, Policy, Rule, hides};

#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "mark go", "mark go a", "m\\ark 'go'", "\"mark\" g\\\no", "v=1 mark >o go", "mark g{o,o}", ": a",
    "mark stay", "echo \"a b\" '#'", "v=a", "echo $v ${v:-a} $((1<<2))", "[[ a == b ]]", "[ a ]",
];
/// `S` is a script.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "S; S", "S\nS", "S && S", "S | S", "S & S", "( S )", "{ S; }", "! S", "if S; then S; fi",
    "case a in a) S;; esac", "for v in a; do S; done", ": $(S)", ": \"$(S)\"", ": `S`", ": <(S)",
    "v=$(S)", "a=(b $(S))", ": ${u:-$(S)}", ": \"${u:-'$(S)'}\"", ": $(( $(S) ))", "[[ $(S) ]]",
    ": <<E\n$(S)\nE\nS", ": <<'E'\nS\nE\nS", ": <<-E\n\tS\n\tE\nS", ": <<< \"$(S)\"", ": # S\nS",
    ": 'S'", ": \"S\"", ": $'S'", "eval 'S'", "bash -c 'S'", "env S", "command S", "time S",
];
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "'", "\"", "\\", "$", "`", "\n", "\\\n", " ", "\t", "\r", "#", ";", "(", ")", "{", "}", "[", "]",
    "<", ">", "=", "&", "|", "E", "é", "\u{10fffd}", "\u{b}",
];

fn script() -> impl Strategy<Value = String> {
    let fill = |(form, a, b): (&str, String, String)| form.replacen('S', &a, 1).replace('S', &b);
    let script = select(COMMANDS).prop_map(String::from);
    let script =
        script.prop_recursive(3, 8, 2, move |it| (select(FORMS), it.clone(), it).prop_map(fill));
    let edits = prop::collection::vec((any::<Index>(), prop::option::of(select(TOKENS))), 0..4);
    (script, edits).prop_map(|(mut script, edits)| {
        for (index, token) in edits {
            let at = script.floor_char_boundary(index.index(script.len() + 1));
            let end = script.ceil_char_boundary(at + usize::from(token.is_none()));
            script.replace_range(at..end, token.unwrap_or_default());
        }
        script
    })
}

fn runs_mark_go(script: &str) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let [bin, work, hit] = ["bin", "work", "hit"].map(|name| folder.path().join(name));
    fs::create_dir(&bin).and_then(|()| fs::create_dir(&work)).unwrap();
    let mark = format!("#!/bin/sh\nif [ \"$1\" = go ]; then : >'{}'; fi\n", hit.display());
    fs::write(bin.join("mark"), mark).unwrap();
    fs::set_permissions(bin.join("mark"), fs::Permissions::from_mode(0o755)).unwrap();
    for program in ["/bin/bash", "/usr/bin/env"] {
        symlink(program, bin.join(program.rsplit('/').next().unwrap())).unwrap();
    }
    let mut bash = Command::new("/bin/bash");
    bash.env_clear().env("PATH", bin).current_dir(work).stdin(Stdio::null());
    bash.args(["--norc", "-c", script]).output().unwrap();
    hit.exists()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn what_a_deny_rule_lets_through_does_not_run_its_command(script in script()) {
        let is_permitted = policy(&[], &["Bash(mark go *)"]).check_script(&script).is_ok();
        prop_assert!(!(is_permitted && runs_mark_go(&script)));
    }
}

#[test]
fn the_judge_sees_the_command_run() {
    assert!(runs_mark_go("env mark go") && !runs_mark_go("mark stay"));
}

/// A target for `scripts/fuzz.sh`: a rule, and below it a script that is never run.
#[test]
fn fuzz_permissions() {
    bolero::check!().with_iterations(100).for_each(|bytes| {
        let text = String::from_utf8_lossy(bytes);
        let (rule, script) = text.split_once('\n').unwrap_or(("", &text));
        let denying = policy(&[], &["Bash(mark go *)"]);
        assert!(denying.check_script(&format!("mark go\n{script}")).is_err());

        let Ok(rule) = rule.parse::<Rule>() else { return };
        assert_eq!(rule.to_string().parse::<Rule>().ok().as_ref(), Some(&rule));
        let rules = Permissions { allow: vec![rule.clone()], deny: vec![rule] };
        hides(&rules, script);
        Policy::new(&rules).iter().for_each(|it| drop(it.check_script(script)));
    });
}
