//! Specifies how backups, restores and the deletion of a namespace treat a row.

/// The class of all the rows, resident or archived, whose keys have the same first part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowClass {
    /// The owner's data. A namespace without such a row is empty.
    Content,
    /// Written as a side effect, such as a host's heartbeat. It is backed up and deleted like
    /// content.
    Incidental,
    /// Derived from another state machine, which writes it again after a restore. It is not backed
    /// up.
    Derived,
    /// An archive row that is backed up, but that no restore or deletion removes or overwrites.
    Permanent,
}
