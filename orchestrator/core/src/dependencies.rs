//! With `order: dependencies`, finds what each item waits for and the commit that it starts from.

use std::collections::HashMap;

use orch_base::git::CommitId;
use orch_protocol::merge::Source;
use serde_json::Value;

use crate::effect::Effect;
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::status::Status;

/// For each item, the positions of the earlier ones that it depends on, directly or not. Counting
/// only earlier ones breaks a cycle.
pub(crate) fn among<'a>(items: impl Iterator<Item = &'a Value>) -> Vec<Vec<usize>> {
    let (mut positions, mut all) = (HashMap::<_, Vec<usize>>::new(), Vec::new());
    for (index, item) in items.enumerate() {
        let paths = item["dependencies"].as_array().into_iter().flatten();
        let mut own: Vec<_> =
            paths.filter_map(|path| positions.get(&path.as_str())).flatten().copied().collect();
        own.sort_unstable();
        all.push(own);
        positions.entry(item["path"].as_str()).or_default().push(index);
    }
    all
}

/// The changes of the item's dependencies that succeeded, each after those that it builds on.
pub(crate) fn changes(run: &Run, key: ItemKey) -> Vec<Source> {
    let own = run.expanded[&key.task].dependencies.get(key.index).into_iter().flatten();
    let items = own
        .map(|&index| run.item(ItemKey { index, ..key }))
        .filter(|it| it.status == Status::Succeeded);
    let change = |item| {
        let session = run.state().session_of(item)?;
        Some(Source::new(session.item.clone(), session.start.clone(), session.commit()?.clone()))
    };
    items.filter_map(change).collect()
}

/// `start` with the changes of the item's dependencies, or the effect that makes that commit.
pub(crate) fn start_with(
    run: &Run,
    key: ItemKey,
    start: CommitId,
) -> Result<CommitId, Box<Effect>> {
    let parts = changes(run, key);
    let Some(last) = parts.last() else { return Ok(start) };
    if parts.iter().all(|it| run.lineage.contains(&last.commit, &it.commit)) {
        return Ok(last.commit.clone());
    }
    let commits: Vec<_> = parts.iter().map(|it| it.commit.clone()).collect();
    let session_id = run.state().sessions[&last.id].id.clone();
    run.lineage
        .combination_of(&commits)
        .cloned()
        .ok_or_else(|| Box::new(Effect::Combine { item: key, start, parts, session_id }))
}
