//! Random numbers for commit ids and id seeds.

use std::hash::{BuildHasher, RandomState};

/// Returns a random number that differs between processes.
pub(crate) fn generate_random_u64() -> u64 {
    RandomState::new().hash_one(())
}
