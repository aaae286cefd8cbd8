//! Metrics as plain data, so that state machines need no registry.

/// One Prometheus series. All its fields are constants, which bounds label cardinality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    /// The name and value of each label. Unused entries are `None`.
    pub labels: [Option<(&'static str, &'static str)>; 2],
}

impl Metric {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            labels: [None; 2],
        }
    }

    /// Adds a label. Panics if `labels` is full.
    pub const fn with_label(mut self, label: &'static str, value: &'static str) -> Self {
        assert!(self.labels[1].is_none(), "a metric has at most 2 labels");
        self.labels = [Some((label, value)), self.labels[0]];
        self
    }
}
