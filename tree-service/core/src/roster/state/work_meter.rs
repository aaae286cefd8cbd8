//! A deterministic measure of a command's work, which decides where a slice of a long task ends.

use std::cell::Cell;

/// The work units that one slice may spend. One unit is about one lookup of a bot: 0.2 µs in a
/// release build.
pub const SLICE_BUDGET: usize = 100_000;

/// Units for reading a bot's role, or for evaluating it as a member or lead of one group.
pub const EVALUATION_COST: usize = 10;

/// Units for changing one bot: its indexes, its row and its events.
pub const WRITE_COST: usize = 150;

/// The maximum size of a branch that regrouping or merging moves, because a move is atomic and
/// rewrites every bot of the branch. Under the default limits a branch has at most 585 bots.
pub const MAX_MOVED_BOTS: usize = 1_000;

/// The maximum number of expired turns, and separately of expired classifier claims, that one
/// commit processes. The next commit processes the remainder.
pub const MAX_EXPIRIES_PER_COMMIT: usize = 1_000;

/// Counts the work units that one command has spent.
pub struct WorkMeter {
    spent_units: Cell<usize>,
    /// The limit in work units. A resumable task stops at the first step boundary after reaching
    /// it.
    pub budget: usize,
}

impl Default for WorkMeter {
    fn default() -> Self {
        Self {
            spent_units: Cell::new(0),
            budget: SLICE_BUDGET,
        }
    }
}

impl WorkMeter {
    pub fn charge(&self, units: usize) {
        self.spent_units.update(|spent_units| spent_units + units);
    }

    pub fn get_spent_units(&self) -> usize {
        self.spent_units.get()
    }

    pub fn is_exhausted(&self) -> bool {
        self.get_spent_units() >= self.budget
    }

    /// Returns whether a full budget has been spent since `get_spent_units` returned `start_units`.
    pub fn is_exhausted_since(&self, start_units: usize) -> bool {
        self.get_spent_units() - start_units >= self.budget
    }
}
