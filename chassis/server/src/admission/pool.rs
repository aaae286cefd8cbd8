//! A bounded resource that namespaces share, without locks or allocation.
//!
//! A namespace may hold at most [`SHARE_FACTOR`] times the free capacity. A single namespace can
//! reserve three quarters of a pool, and each further namespace three quarters of the remainder.

use std::{
    hash::BuildHasher,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::quality::RandomState;

const SHARE_FACTOR: usize = 3;
const COUNTERS_PER_ROW: usize = 1024;

/// Usage by namespace is a count-min sketch, so it takes constant memory and needs no eviction. It
/// never underestimates, and two namespaces share both counters with a probability of 2^-20.
pub(super) struct Pool {
    capacity: usize,
    total: AtomicUsize,
    rows: [[AtomicUsize; COUNTERS_PER_ROW]; 2],
}

/// A namespace's counter index in each row of a [`Pool`].
#[derive(Clone, Copy, Default)]
pub(super) struct Account([usize; 2]);

/// A reserved `amount` of a [`Pool`]'s capacity, which is released on drop.
pub(super) struct Reservation {
    pool: &'static Pool,
    account: Account,
    amount: usize,
}

impl Account {
    pub fn from_namespace(name: &[u8]) -> Self {
        // The seed is random per process, so that a client cannot choose colliding namespace names.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let hash = HASHER.hash_one(name);
        Self([hash, hash >> 32].map(|bits| bits as usize % COUNTERS_PER_ROW))
    }
}

impl Pool {
    pub const fn new(capacity: usize) -> Self {
        Self {
            capacity,
            total: AtomicUsize::new(0),
            rows: [const { [const { AtomicUsize::new(0) }; COUNTERS_PER_ROW] }; 2],
        }
    }

    /// Reserves `amount` for `account`. Returns `None` if that would exceed the account's limit.
    pub fn reserve(&'static self, account: Account, amount: usize) -> Option<Reservation> {
        self.try_add(account, amount).then(|| Reservation {
            pool: self,
            account,
            amount,
        })
    }

    fn try_add(&self, account: Account, amount: usize) -> bool {
        let counters = self.get_counters(account);
        let compute_new_total = |total: usize| {
            let usage = counters[0].load(Relaxed).min(counters[1].load(Relaxed));
            let free_capacity = self.capacity.checked_sub(total + amount)?;
            (usage + amount <= SHARE_FACTOR * free_capacity).then_some(total + amount)
        };
        if self
            .total
            .try_update(Relaxed, Relaxed, compute_new_total)
            .is_err()
        {
            return false;
        }
        for counter in counters {
            counter.fetch_add(amount, Relaxed);
        }
        true
    }

    fn subtract(&self, account: Account, amount: usize) {
        for counter in self.get_counters(account) {
            counter.fetch_sub(amount, Relaxed);
        }
        self.total.fetch_sub(amount, Relaxed);
    }

    fn get_counters(&self, Account([first_index, second_index]): Account) -> [&AtomicUsize; 2] {
        [&self.rows[0][first_index], &self.rows[1][second_index]]
    }
}

impl Reservation {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn is_from(&self, pool: &Pool) -> bool {
        std::ptr::eq(self.pool, pool)
    }

    /// Resizes the reservation to `amount`. Returns false, and changes nothing, if that would
    /// exceed the account's limit. Shrinking always succeeds.
    pub fn try_resize(&mut self, amount: usize) -> bool {
        if amount <= self.amount {
            self.pool.subtract(self.account, self.amount - amount);
        } else if !self.pool.try_add(self.account, amount - self.amount) {
            return false;
        }
        self.amount = amount;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.subtract(self.account, self.amount);
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn each_namespace_can_reserve_three_quarters_of_the_free_capacity() {
        static POOL: Pool = Pool::new(1024);
        let exhaust_share =
            |counters| -> Vec<_> { iter::from_fn(|| POOL.reserve(Account(counters), 1)).collect() };
        // Accounts `[0, 1]` and `[2, 0]` each share one counter with account `[0, 0]`.
        let reservations = [[0, 0], [0, 1], [2, 0]].map(exhaust_share);
        assert_eq!(reservations.each_ref().map(Vec::len), [768, 192, 48]);
        drop(reservations);
        assert_eq!(exhaust_share([0, 1]).len(), 768);
    }

    #[test]
    fn random_operations_keep_the_total_exact_and_within_the_capacity() {
        static POOL: Pool = Pool::new(10_000);
        let mut random = fastrand::Rng::with_seed(7);
        let mut reservations: Vec<Reservation> = Vec::new();
        for _ in 0..10_000 {
            let amount = random.usize(..2000);
            let account = Account([random.usize(..4), random.usize(..4)]);
            match (random.choice(0..reservations.len()), random.u8(..3)) {
                (Some(index), 0) => drop(reservations.swap_remove(index)),
                (Some(index), 1) => _ = reservations[index].try_resize(amount),
                _ => reservations.extend(POOL.reserve(account, amount)),
            }
            let expected: usize = reservations.iter().map(Reservation::amount).sum();
            assert_eq!(POOL.total.load(Relaxed), expected);
            assert!(expected <= POOL.capacity);
        }
        drop(reservations);
        let mut counters = POOL.rows.iter().flatten();
        assert!(counters.all(|counter| counter.load(Relaxed) == 0));
    }
}
