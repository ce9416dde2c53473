//! Reads a suite: the variants to compare, and the cases with their known answers.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use orch_agents::finding::Side;
use orch_agents::model::ModelId;
use orch_agents::money::Ticks;
use orch_git::Repository;
use orch_workflows::{SourceFile, read_yaml, shipped};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, OrError};
use crate::terminal::sanitize;

const DEFAULT_TOLERANCE: u32 = 3;

pub(crate) struct Suite {
    pub(crate) cap: Option<Ticks>,
    pub(super) repeats: u32,
    pub(super) judge: Option<ModelId>,
    /// How many lines a finding may be away from its defect.
    pub(super) tolerance: u32,
    pub(super) variants: IndexMap<String, Variant>,
    pub(super) cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    budget: Option<Budget>,
    repeats: Option<NonZeroU32>,
    judge: Option<ModelId>,
    tolerance: Option<u32>,
    variants: Option<IndexMap<String, Value>>,
    cases: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {usd: 25}")]
struct Budget {
    #[serde(deserialize_with = "text")]
    usd: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Variant {
    /// The name of a shipped workflow, or else an absolute path.
    #[serde(default)]
    pub(super) workflow: PathBuf,
    pub(super) model: Option<ModelId>,
    pub(super) engine: Option<String>,
    #[serde(default)]
    pub(super) inputs: BTreeMap<String, Value>,
    /// Another release of orch to run it with.
    pub(super) program: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    #[serde(deserialize_with = "text")]
    pub(super) name: String,
    #[serde(default)]
    pub(super) repo: PathBuf,
    /// Empty if the case is no change to review.
    #[serde(default, deserialize_with = "text")]
    pub(super) base: String,
    #[serde(deserialize_with = "text")]
    pub(super) head: String,
    #[serde(default)]
    pub(super) inputs: BTreeMap<String, Value>,
    pub(super) defects: Option<Vec<Defect>>,
    pub(super) verify: Option<String>,
    /// As in a workflow, for `verify`.
    pub(super) workspace: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Defect {
    pub(super) path: String,
    #[serde(default)]
    pub(super) side: Side,
    /// `None` for anywhere in the file.
    pub(super) line: Option<u32>,
    pub(super) end_line: Option<u32>,
    #[serde(default)]
    pub(super) note: String,
}

impl Suite {
    /// Paths in it are made absolute, and commits are pinned.
    pub(crate) async fn read(path: &Path) -> Result<Self, Error> {
        let shown = path.display().to_string();
        let bytes = std::fs::read(path).or_error(|| format!("cannot read {shown}"));
        let bytes = bytes.map_err(|error| error.hint("`orch eval draft` writes a suite"))?;
        let folder =
            path.canonicalize().or_error(|| format!("cannot reach {shown}"))?.with_file_name("");
        let data =
            read_yaml(&SourceFile { path: shown.clone(), bytes }).map_err(Error::Diagnostics)?;
        let written: Written = typed(data, &shown)?;

        let default = || [(shipped::REVIEW.to_owned(), Value::Null)].into();
        let mut variants = IndexMap::new();
        for (name, data) in written.variants.unwrap_or_else(default) {
            let variant: Option<Variant> = typed(data, &format!("{shown}, variant `{name}`"))?;
            variants.insert(name, variant.unwrap_or_default().located(&folder));
        }
        let (mut cases, mut names) = (Vec::new(), HashSet::new());
        for (number, data) in (1..).zip(written.cases) {
            let place = format!("{shown}, case {number}");
            let case: Case = typed(data, &place)?;
            if !names.insert(case.name.clone()) {
                return Err(Error::new(format!("{place}: another is named `{}` too", case.name))
                    .hint("rename one"));
            }
            cases.push(
                case.checked(&folder, written.judge.is_some())
                    .await
                    .map_err(|error| error.within(&place))?,
            );
        }
        if cases.is_empty() || variants.is_empty() {
            return Err(Error::new(format!("{shown} has nothing to run"))
                .hint("give it a case and a variant"));
        }
        let cap = written.budget.map(|it| Ticks::from_usd(&it.usd)).transpose();
        Ok(Self {
            cap: cap.or_error(|| format!("{shown}, `budget`"))?,
            repeats: written.repeats.map_or(1, u32::from),
            judge: written.judge,
            tolerance: written.tolerance.unwrap_or(DEFAULT_TOLERANCE),
            variants,
            cases,
        })
    }
}

impl Variant {
    fn located(self, folder: &Path) -> Self {
        let workflow = match self.workflow.to_str() {
            Some("") => shipped::REVIEW.into(),
            Some(name) if shipped::named(name).is_some() => self.workflow,
            _ => folder.join(self.workflow),
        };
        Self { workflow, program: self.program.map(|path| folder.join(path)), ..self }
    }
}

impl Case {
    async fn checked(mut self, folder: &Path, has_judge: bool) -> Result<Self, Error> {
        if self.defects.is_some() == self.verify.is_some() {
            return Err(Error::new("it needs either `defects` or `verify`")
                .hint("for a sound change, write `defects: []`"));
        }
        let repository = Repository::open(&folder.join(&self.repo)).await?;
        let head = repository.resolve(&self.head).await?;
        let base = match self.base.as_str() {
            "" => None,
            name => Some(repository.merge_base_with(name, &head).await.map_err(Error::new)?),
        };
        if base.as_ref() == Some(&head) {
            return Err(
                Error::new("`head` has no commit that `base` lacks").hint("are the two swapped?")
            );
        }
        for defect in self.defects.iter_mut().flatten() {
            defect.path = defect.path.trim_start_matches("./").to_owned();
            let commit = base.as_ref().filter(|_| defect.side == Side::Old).unwrap_or(&head);
            let read_at = async |commit| {
                Ok::<_, Error>(repository.read_files(commit, [&defect.path]).await?.pop().flatten())
            };
            let Some(content) = read_at(commit).await?.or(read_at(&head).await?) else {
                return Err(Error::new(format!(
                    "commit {} has no file `{}`",
                    commit.short(),
                    defect.path
                ))
                .hint("name it from the repository's root, and give a deleted file `side: old`"));
            };
            let lines = content.split_inclusive(|byte| *byte == b'\n').count();
            if let Some(line) = defect.line.filter(|line| !(1..=lines).contains(&(*line as usize)))
            {
                return Err(Error::new(format!(
                    "`{}` has no line {line} at commit {}",
                    defect.path,
                    commit.short()
                ))
                .hint(
                    "count from 1, in the file as it is at `head`, or at `base` with `side: old`",
                ));
            }
            if has_judge && defect.note.trim().is_empty() {
                return Err(Error::new(format!("the defect in `{}` has no `note`", defect.path))
                    .hint("say what is wrong, for the judge to compare findings with"));
            }
        }
        let base = base.map(|commit| commit.to_string()).unwrap_or_default();
        Ok(Self { repo: repository.root().to_owned(), head: head.to_string(), base, ..self })
    }
}

fn typed<T: DeserializeOwned>(data: Value, place: &str) -> Result<T, Error> {
    serde_path_to_error::deserialize(data).or_error(|| place.to_owned())
}

/// YAML reads a commit such as 1234567 as a number.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(as_argument(&Value::deserialize(deserializer)?))
}

/// As `-i` takes it.
pub(super) fn as_argument(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A case to review, as an entry of `cases` in YAML.
pub(super) fn entry(
    name: &str,
    repo: &Path,
    [base, head]: [&str; 2],
    defects: &[Defect],
) -> String {
    // A JSON string is a YAML string too.
    let [name, repo] = [name, &repo.to_string_lossy()].map(|text| json!(text));
    let mut entry = format!(
        "  - name: {name}\n    repo: {repo}\n    base: \"{base}\"\n    head: \"{head}\"\n    defects:\n"
    );
    for Defect { path, side, line, end_line, note } in defects {
        let mut keys = vec![format!("path: {}", json!(path))];
        keys.extend((*side == Side::Old).then(|| "side: old".to_owned()));
        keys.extend(line.map(|line| format!("line: {line}")));
        keys.extend(end_line.filter(|_| end_line != line).map(|line| format!("end_line: {line}")));
        keys.push(format!("note: {}", json!(sanitize(note))));
        entry += &format!("      - {}\n", keys.join("\n        "));
    }
    entry
}

/// A whole suite with these entries. `about` is its opening comment.
pub(super) fn text_of(about: &str, entries: &[String]) -> String {
    let about: String = about.lines().map(|line| format!("# {line}\n")).collect();
    format!(
        "{about}budget: {{usd: 25}}\nvariants:\n  review: {{workflow: review}}\ncases:\n{}",
        entries.concat().trim_end()
    )
}
