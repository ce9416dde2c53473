//! Compiles what a suite will run, before anything is spent.

use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};

use orch_agents::model::ModelId;
use orch_agents::money::Ticks;
use orch_git::Repository;
use orch_workflows::{Overrides, Purpose, read_yaml, shipped};

use super::suite::{Case, Suite, Variant, as_argument};
use crate::dirs::Dirs;
use crate::error::{Error, OrError};
use crate::project::{self, Captured, Files, InputsSource};

/// By a variant's name and a case's repository, a digest of the files and models that the variant
/// uses there. After an edit to one of them, the variant is measured anew.
pub(super) type Digests<'a> = HashMap<(&'a str, &'a Path), String>;

struct Checked {
    digest: String,
    needs_base: bool,
}

pub(super) async fn check<'a>(
    suite: &'a Suite,
    dirs: &Dirs,
    cap: Ticks,
) -> Result<Digests<'a>, Error> {
    let overrides = Overrides { budget_usd: Some(cap), ..Overrides::default() };
    if let Some(model) = &suite.judge {
        check_judge(model, dirs, overrides.clone())
            .await
            .map_err(|error| error.within("`judge`"))?;
    }
    let mut checked = HashMap::new();
    for (name, variant) in &suite.variants {
        for case in &suite.cases {
            let key = (name.as_str(), case.repo.as_path());
            if let Entry::Vacant(entry) = checked.entry(key) {
                let result = check_variant(variant, case, dirs, overrides.clone()).await;
                entry.insert(result.map_err(|error| error.within(&format!("variant `{name}`")))?);
            }
            let is_given = [&variant.inputs, &case.inputs]
                .iter()
                .any(|it| it.contains_key(shipped::BASE_INPUT));
            if checked[&key].needs_base && case.base.is_empty() && !is_given {
                return Err(Error::new(format!(
                    "case `{}` has no `base`, so variant `{name}` has no change to review",
                    case.name
                ))
                .hint("for one commit, write `base: COMMIT~`"));
            }
        }
    }
    Ok(checked.into_iter().map(|(key, it)| (key, it.digest)).collect())
}

/// Any workflow will do to learn whether a model can be called.
async fn check_judge(model: &ModelId, dirs: &Dirs, overrides: Overrides) -> Result<(), Error> {
    let overrides = Overrides { model: Some(model.clone()), ..overrides };
    project::load(&Files::Loose, Path::new("audit"), None, dirs, &overrides, Purpose::Run)
        .await
        .map(drop)
}

async fn check_variant(
    variant: &Variant,
    case: &Case,
    dirs: &Dirs,
    overrides: Overrides,
) -> Result<Checked, Error> {
    let is_review = variant.workflow == Path::new(shipped::REVIEW);
    let mut hasher = blake3::Hasher::new();
    let mut add = |bytes: &[u8]| _ = hasher.update(blake3::hash(bytes).as_bytes());
    let needs_base = if let Some(program) = &variant.program {
        // Only that release knows which files it reads.
        for path in
            [program, &variant.workflow].into_iter().filter(|path: &&PathBuf| path.is_absolute())
        {
            add(&std::fs::read(path).or_error(|| format!("cannot read {}", path.display()))?);
        }
        is_review
    } else {
        let repository = Repository::open(&case.repo).await?;
        let filed = match is_review {
            true => project::review_inputs(&repository, InputsSource::Checkout).await?,
            false => None,
        };
        let inputs =
            variant.inputs.iter().map(|(name, value)| (name.clone(), as_argument(value))).collect();
        let overrides = Overrides {
            inputs,
            model: variant.model.clone(),
            engine: variant.engine.clone(),
            ..overrides
        };
        let files = Files::Checkout(&repository);
        let (plan, Captured { sources, named }) =
            project::load(&files, &variant.workflow, filed, dirs, &overrides, Purpose::Check)
                .await?;
        // The user config counts by its choice of models alone: a new address must not cost the runs.
        let files = [&sources.workflow]
            .into_iter()
            .chain(&sources.inputs)
            .chain(&sources.agent_files)
            .chain(&named);
        files.for_each(|file| add(&file.bytes));
        plan.models().for_each(|model| add(model.id.to_string().as_bytes()));
        let base = read_yaml(&sources.workflow).map_err(Error::Diagnostics)?["inputs"]
            .get(shipped::BASE_INPUT)
            .cloned();
        base.is_some_and(|input| input.get("default").is_none())
    };
    Ok(Checked { digest: hasher.finalize().to_string(), needs_base })
}
