//! Parses gRPC length prefixes, to get a message's size before its content arrives.

use copse_runtime::MAX_MESSAGE_BYTES;

/// A one-byte compression flag, then a four-byte length.
pub(super) const PREFIX_BYTES: usize = 5;

#[derive(Default)]
pub(super) struct PrefixParser {
    prefix: [u8; PREFIX_BYTES],
    prefix_len: usize,
    largest_size: usize,
    remaining_bytes: usize,
}

impl PrefixParser {
    /// Returns the total size of the messages that begin in `data`, the next chunk of a body.
    pub fn parse_chunk(&mut self, mut data: &[u8]) -> usize {
        let mut total_size = 0;
        while let Some((&byte, rest)) = data
            .get(self.remaining_bytes..)
            .and_then(<[u8]>::split_first)
        {
            (self.prefix[self.prefix_len], self.remaining_bytes, data) = (byte, 0, rest);
            self.prefix_len += 1;
            if self.prefix_len == PREFIX_BYTES {
                let [_, length @ ..] = self.prefix;
                (self.remaining_bytes, self.prefix_len) = (u32::from_be_bytes(length) as usize, 0);
                // The decoder rejects a message over `MAX_MESSAGE_BYTES` without reading it.
                let size = self.remaining_bytes.min(MAX_MESSAGE_BYTES);
                self.largest_size = self.largest_size.max(size);
                total_size += size;
            }
        }
        self.remaining_bytes -= data.len();
        total_size
    }

    pub fn is_between_messages(&self) -> bool {
        self.remaining_bytes == 0 && self.prefix_len == 0
    }

    /// Returns the largest message size in the length prefixes parsed so far.
    pub fn largest_size(&self) -> usize {
        self.largest_size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_parsed_for_any_chunk_size() {
        let message =
            |size: u16| [&[0; 3], &size.to_be_bytes()[..], &vec![9; size.into()]].concat();
        let body = [3, 0, 300, 40].map(message).concat();
        for chunk_size in 1..body.len() {
            let mut parser = PrefixParser::default();
            let chunks = body[..body.len() - 1].chunks(chunk_size);
            let total: usize = chunks.map(|data| parser.parse_chunk(data)).sum();
            assert_eq!((total, parser.largest_size()), (343, 300));
            assert!(!parser.is_between_messages());
            assert_eq!(parser.parse_chunk(&[9]), 0);
            assert!(parser.is_between_messages());
        }
    }
}
