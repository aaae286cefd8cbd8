//! Stores the sources from which each workflow was applied.

use copse_core::state::{
    Key,
    rows::{set_or_remove_entry, store_row},
};

use crate::{
    engine::{Cx, Engine},
    ids::WorkflowId,
};

pub(super) const SOURCES: &str = "sources";

impl Engine {
    /// Returns the sources of the workflow `id`, oldest first.
    pub(crate) fn get_sources(&self, id: &WorkflowId) -> &[String] {
        self.sources
            .get(id)
            .map_or(&[], |sources| sources.as_slice())
    }

    pub(crate) fn put_sources(&mut self, cx: &mut Cx, id: &WorkflowId, sources: Vec<String>) {
        if self.get_sources(id) != sources.as_slice() {
            let key = Key::new(SOURCES).with_part(id);
            let row = store_row(cx, key, (!sources.is_empty()).then_some(sources));
            set_or_remove_entry(&mut self.sources, id, row);
        }
    }
}
