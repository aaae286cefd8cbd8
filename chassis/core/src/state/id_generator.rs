//! Generates unique ids that sort by creation time.

use smol_str::SmolStr;

use crate::Timestamp;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const ID_LENGTH: u32 = 20;
const RANDOM_BITS: u32 = 55;

#[derive(Clone, Debug)]
pub struct IdGenerator {
    random: fastrand::Rng,
    last_id: u128,
}

impl IdGenerator {
    pub fn from_seed(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            last_id: 0,
        }
    }

    pub fn generate_id(&mut self, now: Timestamp) -> SmolStr {
        let random = self.random.u128(..1 << RANDOM_BITS);
        let candidate = (now.as_millis() as u128) << RANDOM_BITS | random;
        self.last_id = candidate.max(self.last_id + 1 + (random >> 24));
        format_id(self.last_id)
    }
}

fn format_id(number: u128) -> SmolStr {
    let get_digit = |index: u32| ALPHABET[(number >> (index * 5)) as usize % 32] as char;
    (0..ID_LENGTH).rev().map(get_digit).collect()
}

/// Returns the lowest id that can be generated at `time`.
pub fn get_first_id(time: Timestamp) -> SmolStr {
    const MAX_MILLIS: i64 = (1 << (ID_LENGTH * 5 - RANDOM_BITS)) - 1;
    format_id((time.as_millis().clamp(0, MAX_MILLIS) as u128) << RANDOM_BITS)
}

pub fn is_generated_id(text: &str) -> bool {
    text.len() == ID_LENGTH as usize && text.bytes().all(|byte| ALPHABET.contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_increase_even_if_the_clock_does_not() {
        let mut generator = IdGenerator::from_seed(1);
        let generated_ids: Vec<_> = [5, 5, 5, 4, 6, 6]
            .map(|millis| generator.generate_id(Timestamp::from_millis(1_800_000_000_000 + millis)))
            .into();
        assert!(
            generated_ids.is_sorted_by(|a, b| a < b),
            "{generated_ids:?}"
        );
    }
}
