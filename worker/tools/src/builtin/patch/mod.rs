//! `apply_patch`: adds, updates, moves and deletes files, all of them or none.

#[cfg(test)]
mod fuzz;
pub(super) mod parse;
mod place;

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::Deserialize;

use self::parse::{Action, Hunk, Section};
use super::Answer;
use super::change::{Basis, Change};
use super::error::{ToolError, shown};
use super::files::{Bounds, Files};
use super::root::{LastLink, Location};
use super::splice;
use super::transaction::{Step, Transaction};

#[derive(Deserialize)]
pub(super) struct ApplyPatch {
    input: String,
}

/// What a patch will do, worked out in memory.
struct Plan<'a> {
    files: &'a Files,
    steps: Vec<Step>,
    /// A line for each file.
    summary: Vec<String>,
    claimed: HashSet<PathBuf>,
}

pub(super) fn apply_patch(
    files: &Files,
    args: ApplyPatch,
    bounds: &Bounds,
) -> Result<Answer, ToolError> {
    let sections = parse::parse(&args.input).map_err(|problem| {
        ToolError::Failed(format!("The patch cannot be read, so nothing changed: {problem}."))
    })?;
    // A file may come up again, to be updated once more or added after its deletion.
    let mut groups: Vec<(&str, Vec<Action>)> = Vec::new();
    for Section { path, action } in sections {
        match groups.iter_mut().find(|(known, _)| *known == path) {
            Some((_, actions)) => actions.push(action),
            None => groups.push((path, vec![action])),
        }
    }

    let mut plan = Plan { files, steps: Vec::new(), summary: Vec::new(), claimed: HashSet::new() };
    for (path, actions) in &groups {
        bounds.check()?;
        plan.take(path, actions).map_err(|error| match error {
            ToolError::Failed(text) if groups.len() > 1 => ToolError::Failed(format!(
                "{text}\nNo file was changed. Send the whole patch again."
            )),
            error => error,
        })?;
    }
    Ok(Transaction::run(&files.root, plan.steps, plan.summary.join("\n")))
}

impl Plan<'_> {
    fn take(&mut self, path: &str, actions: &[Action]) -> Result<(), ToolError> {
        match actions {
            [Action::Add(lines)] => {
                self.vacant(path)?;
                self.write(Change::open(self.files, path, Basis::Anything)?, lines, "Added")
            }
            [Action::Delete, Action::Add(lines)] => {
                // Writing would change what a link leads to, and leave the link.
                let location = self.files.removable(path)?;
                let change = Change::open(self.files, path, Basis::Text)?;
                if change.location.real != location.real {
                    return Err(change.refuse("it is a link. Delete it with an earlier call."));
                }
                self.write(change, lines, "Replaced")
            }
            [Action::Delete] => {
                let location = self.files.removable(path)?;
                self.claim(&location)?;
                self.summary.push(format!("Deleted `{}`.", shown(&location.named)));
                self.steps.push(Step::Remove(location));
                Ok(())
            }
            _ => {
                let (mut rounds, mut destination) = (Vec::new(), None);
                for action in actions {
                    let (Action::Update { move_to, hunks }, None) = (action, destination) else {
                        return Err(twice(path));
                    };
                    rounds.extend((!hunks.is_empty()).then_some(hunks.as_slice()));
                    destination = move_to.filter(|to| *to != path);
                }
                // A file that only moves need not be text.
                let updated = (!rounds.is_empty() || destination.is_none())
                    .then(|| self.update(path, &rounds))
                    .transpose()?;
                destination.map_or(Ok(()), |to| self.rename(path, to, updated))
            }
        }
    }

    fn write(&mut self, mut change: Change, lines: &[&str], verb: &str) -> Result<(), ToolError> {
        let content: String = lines.iter().flat_map(|line| [*line, "\n"]).collect();
        change.document.rewrite(&content).map_err(|refusal| change.refuse_for(refusal))?;
        self.stage(change, verb)
    }

    /// Returns the file's real path.
    fn update(&mut self, path: &str, rounds: &[&[Hunk]]) -> Result<PathBuf, ToolError> {
        let mut change = Change::open(self.files, path, Basis::Text)?;
        for hunks in rounds {
            let splices = place::splices(change.document.view(), hunks);
            let splices = splices.map_err(|cause| change.refuse(&cause))?;
            splice::apply(&mut change.document, &splices).map_err(|it| change.refuse_for(it))?;
        }
        let real = change.location.real.clone();
        self.stage(change, "Updated").map(|()| real)
    }

    fn rename(&mut self, from: &str, to: &str, updated: Option<PathBuf>) -> Result<(), ToolError> {
        let (from, to) = (self.files.removable(from)?, self.vacant(to)?);
        if updated.as_ref() != Some(&from.real) {
            self.claim(&from)?;
        }
        self.claim(&to)?;
        self.summary.push(format!("Moved `{}` to `{}`.", shown(&from.named), shown(&to.named)));
        self.steps.push(Step::Rename { from, to });
        Ok(())
    }

    fn stage(&mut self, change: Change, verb: &str) -> Result<(), ToolError> {
        self.claim(&change.location)?;
        let path = change.path();
        let step = change.stage()?;
        self.summary.push(match step {
            Some(_) => format!("{verb} `{path}`."),
            None => format!("`{path}` already has this content."),
        });
        self.steps.extend(step);
        Ok(())
    }

    /// A path that may be written and does not exist yet.
    fn vacant(&self, path: &str) -> Result<Location, ToolError> {
        let location = self.files.editable(path, LastLink::Keep)?;
        match self.files.root.kind(&location.real) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(location),
            Err(error) => Err(ToolError::io("create", &location.named, error)),
            Ok(_) => Err(ToolError::Failed(format!(
                "`{}` exists already. Update it, or delete it with an earlier call.",
                shown(&location.named)
            ))),
        }
    }

    /// Two names for one file would each start from what is on disk, and one change would be lost.
    fn claim(&mut self, location: &Location) -> Result<(), ToolError> {
        let is_first = self.claimed.insert(location.real.clone());
        if is_first { Ok(()) } else { Err(twice(&shown(&location.named))) }
    }
}

fn twice(path: &str) -> ToolError {
    ToolError::Failed(format!("The patch names the file `{path}` twice. Give it one section."))
}
