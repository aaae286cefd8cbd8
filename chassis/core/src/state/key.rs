//! The keys of stored rows.

use std::{borrow::Cow, fmt};

use smol_str::format_smolstr;

/// A row's path, such as `run/01k2/node/writer/`. Keys sort lexicographically, so the descendants
/// of a key are contiguous. A part may be any string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(String);

/// PostgreSQL text cannot hold NUL. `%` comes first, so that escapes are not escaped again.
const ESCAPES: [(char, &str); 3] = [('%', "%25"), ('/', "%2f"), ('\0', "%00")];

impl Key {
    pub fn new(kind: &str) -> Self {
        Self(String::with_capacity(64)).with_part(kind)
    }

    #[must_use]
    pub fn with_part(mut self, part: impl AsRef<str>) -> Self {
        let mut part = Cow::Borrowed(part.as_ref());
        for (special_char, escape) in ESCAPES {
            if part.contains(special_char) {
                part = Cow::Owned(part.replace(special_char, escape));
            }
        }
        self.0.push_str(&part);
        self.0.push('/');
        self
    }

    /// Appends `number` as a part that sorts numerically: a letter for the digit count, followed by
    /// the digits.
    #[must_use]
    pub fn with_number(self, number: u64) -> Self {
        let length = b'a' + number.checked_ilog10().unwrap_or(0) as u8;
        self.with_part(format_smolstr!("{}{number}", char::from(length)))
    }

    /// Parses the last part as a number in the format of `with_number`.
    pub fn get_last_number(&self) -> Option<u64> {
        self.iter_parts().next_back()?.get(1..)?.parse().ok()
    }

    /// Iterates over the unescaped parts. The first part is the row's kind.
    pub fn iter_parts(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.0.split_terminator('/').map(|part| {
            let unescape = |part: String, &(special_char, escape): &(char, &str)| {
                part.replace(escape, special_char.encode_utf8(&mut [0; 4]))
            };
            if part.contains('%') {
                Cow::Owned(ESCAPES.iter().rev().fold(part.to_owned(), unescape))
            } else {
                Cow::Borrowed(part)
            }
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this key is `ancestor` or one of its descendants.
    pub fn is_within(&self, ancestor: &Self) -> bool {
        self.0.starts_with(&ancestor.0)
    }

    /// Returns the exclusive upper bound of this key's descendants, by replacing the trailing `/`
    /// with the next ASCII character, `0`.
    pub fn get_range_end(&self) -> String {
        format!("{}0", &self.0[..self.0.len() - 1])
    }

    pub fn from_stored(key: String) -> Self {
        Self(key)
    }

    pub fn into_stored(self) -> String {
        self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_round_trips_as_one_part() {
        for part in ["", "a/b", "%2f", "%252f", "\0", "100%", "周报"] {
            let key = Key::new("kind").with_part(part).with_part("last");
            assert_eq!(key.iter_parts().collect::<Vec<_>>(), ["kind", part, "last"]);
            assert!(!key.as_str().contains('\0'));
        }
    }

    #[test]
    fn numbers_round_trip_and_sort_numerically() {
        let numbers = [0, 1, 9, 10, 99, 100, 1 << 40, u64::MAX];
        let keys = numbers.map(|number| Key::new("kind").with_number(number));
        assert!(keys.is_sorted());
        assert_eq!(keys.each_ref().map(Key::get_last_number), numbers.map(Some));
    }

    #[test]
    fn a_longer_id_is_not_a_descendant_of_its_prefix() {
        let run_key = Key::new("run").with_part("a");
        assert!(run_key.clone().with_part("x").is_within(&run_key));
        for other_key in ["ab", "a/x", "a-"] {
            let other_key = Key::new("run").with_part(other_key);
            assert!(!other_key.is_within(&run_key));
            assert!(
                !(run_key.as_str()..run_key.get_range_end().as_str()).contains(&other_key.as_str())
            );
        }
    }
}
