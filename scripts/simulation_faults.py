#!/usr/bin/env python3
"""Puts faults into the core, one at a time, and counts the seeds that the simulation needs for each.

It edits the checkout, and restores each file. It fails if a fault goes unnoticed.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SEEDS = 20_000


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str


FAULTS = [
    Fault(
        "The budget ignores requests in flight",
        "budget/mod.rs",
        ".less(self.spent + self.held)",
        ".less(self.spent)",
    ),
    Fault(
        "A request without usage is charged only what was seen",
        "budget/amount.rs",
        "self.max(Self { usd: at_least, tokens: seen.total() })",
        "Self { usd: at_least, tokens: seen.total() }",
    ),
    Fault(
        "A resume forgets what was spent",
        "budget/mod.rs",
        "run: Account { cap, spent, ..Account::default() }",
        "run: Account { cap, ..Account::default() }",
    ),
    Fault(
        "A resume forgets what an item spent",
        "budget/mod.rs",
        "self.items.insert(item, Account { cap, spent, ..Account::default() })",
        "self.items.insert(item, Account { cap, ..Account::default() })",
    ),
    Fault(
        "An outage uses up an item's budget",
        "requests/settle.rs",
        "self.budget.exempt(key, taken);",
        "",
    ),
    Fault(
        "The requests that a crash left open are not settled",
        "journal.rs",
        "journal.extend(journal.state.lost_requests());",
        "",
    ),
    Fault(
        "Effects do not wait for their write",
        "journal.rs",
        "self.held = Some(take(&mut self.effects));\n        vec![Effect::Write(take(&mut self.unwritten))]",
        "self.held = Some(Vec::new());\n        let mut all = take(&mut self.effects);\n"
        "        all.push(Effect::Write(take(&mut self.unwritten)));\n        all",
    ),
    Fault(
        "A reply is acknowledged on a full disk",
        "requests/mod.rs",
        "(Answer::Receipt(_) | Answer::Children(_), Written::Failed(_)) => {}",
        "",
    ),
    Fault(
        "A retry drops a conversation that the provider cut off",
        "reuse.rs",
        "(Some(Status::Failed), _) if !was_cut_off(session) => Reuse::Nothing",
        "(Some(Status::Failed), _) => Reuse::Nothing",
    ),
    Fault(
        "A resume pays again for a prompt that differs only in durations",
        "reuse.rs",
        "&& session.stable_fingerprint != now.stable_fingerprint",
        "",
    ),
    Fault(
        "A merge on a fallback branch counts as done",
        "branches/landing.rs",
        "self.displaced.insert(key, Failure::new(FailureKind::Merge, message));",
        "",
    ),
    Fault(
        "Unfunded items do not affect the exit code",
        "scheduler/rules.rs",
        "} else if has(Status::Unfunded) {",
        "} else if false {",
    ),
    Fault(
        "A changed `verify` is not run on finished work",
        "reuse.rs",
        "let is_rechecked = is_moved || was.checks != is.checks;",
        "let is_rechecked = is_moved;",
    ),
    Fault(
        "A repeated call takes effect twice",
        "remote/calls.rs",
        "Entry::Occupied(first) => Arrival::Repeated(first.get().clone())",
        "Entry::Occupied(_) => Arrival::First",
    ),
    Fault(
        "A lost worker may still record",
        "remote/lease/mod.rs",
        "self.holder.as_ref().filter(|_| self.epoch == epoch).map(",
        "self.holder.as_ref().map(",
    ),
    Fault(
        "A lost worker's request is free",
        "remote/lease/mod.rs",
        "abandoned(request, Charge::unknown())).collect()",
        "abandoned(request, Charge::Free)).collect()",
    ),
]


def first_failure() -> re.Match[str] | None:
    command = ["cargo", "test", "-p", "orch-core", "--test", "simulation", "the_invariants_hold"]
    environment = os.environ | {"ORCH_TEST_SEEDS": str(SEEDS)}
    run = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    if "could not compile" in run.stderr:
        sys.exit(run.stderr)
    return re.search(r"^Seed (\d+): (\w+) is broken", run.stdout, re.MULTILINE)


def main() -> int:
    missed = 0
    for name, file, right, wrong in FAULTS:
        path = ROOT / "orchestrator/core/src" / file
        source = path.read_text()
        if source.count(right) != 1:
            sys.exit(f"{file} has changed; update the fault `{name}` in this script")
        try:
            path.write_text(source.replace(right, wrong))
            found = first_failure()
        finally:
            path.write_text(source)
        missed += found is None
        result = f"{int(found[1]) + 1:,} | `{found[2]}`" if found else "not found |"
        print(f"| {name} | {result} |", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
