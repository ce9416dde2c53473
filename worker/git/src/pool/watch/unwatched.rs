//! Outside Linux, orch scans. FSEvents reports late and misses writes through hard links, and a
//! missed change would be a wrong result.

use std::path::Path;

use super::{Events, Paths, everything};

#[derive(Default)]
pub(crate) struct Watcher(());

pub(crate) struct Watch;

impl Watcher {
    pub(crate) fn watch(&self, _: &Path) -> Watch {
        Watch
    }
}

impl Watch {
    pub(crate) fn add(&self, _: impl IntoIterator<Item: AsRef<Path>>, _: Events) {}

    pub(crate) fn changed(&self) -> Paths {
        everything()
    }

    pub(crate) fn opened(&self) -> Paths {
        everything()
    }

    pub(crate) fn clear(&self) {}
}
