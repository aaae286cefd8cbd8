//! A helper for the index sets that a state machine derives from its rows.

use imbl::OrdSet;

/// Inserts `entry` if `is_present`, and otherwise removes it, so that one function can both index
/// and unindex a row.
pub fn set_membership<T: Ord + Clone>(set: &mut OrdSet<T>, entry: T, is_present: bool) {
    if is_present {
        set.insert(entry)
    } else {
        set.remove(&entry)
    };
}
