//! Removes terminal escapes and reasoning blocks from a bot's reply.

use std::borrow::Cow;

use super::lines::FenceTracker;

const ESCAPE: char = '\u{1b}';
const BYTE_ORDER_MARK: char = '\u{feff}';
/// The opening and closing delimiters of reasoning blocks, in any letter case.
const REASONING_TAGS: [(&str, &str); 8] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<scratchpad>", "</scratchpad>"),
    ("<seed:think>", "</seed:think>"),
    ("[think]", "[/think]"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
];
/// The line with which `ollama run` ends a model's reasoning.
const OLLAMA_CLOSING_LINE: &str = "...done thinking.";

pub struct SanitizedReply<'a> {
    pub text: Cow<'a, str>,
    /// Whether the reply ends inside a reasoning block.
    pub is_truncated: bool,
    /// The text that was removed because a closing tag followed it, though no tag opened it.
    pub implicit_reasoning: String,
    /// The offset in `text` at which the last reasoning block was removed. 0 if there was none.
    pub last_block_offset: usize,
}

pub fn strip_escapes(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) {
        return text.into();
    }
    // Each line is stripped separately, so that an unterminated escape sequence cannot consume
    // later lines.
    let lines = text.split_inclusive('\n');
    let mut stripped_text = String::with_capacity(text.len());
    for line in lines {
        let content = line.trim_end_matches(['\n', '\r']);
        stripped_text.extend(anstream::adapter::strip_str(content));
        stripped_text.push_str(&line[content.len()..]);
    }
    stripped_text.into()
}

/// Removes the reasoning blocks and escapes from `reply`. Fenced blocks keep their content, except
/// for escapes in a reply that also has them outside fences.
pub fn sanitize_reply(reply: &str) -> SanitizedReply<'_> {
    let reply = reply.trim_start_matches(BYTE_ORDER_MARK);
    let needs_scan = ['<', '[', ESCAPE].iter().any(|&mark| reply.contains(mark))
        || reply.contains(OLLAMA_CLOSING_LINE);
    if !needs_scan {
        return SanitizedReply {
            text: reply.into(),
            is_truncated: false,
            implicit_reasoning: String::new(),
            last_block_offset: 0,
        };
    }
    let mut sanitizer = Sanitizer::default();
    for line in reply.split_inclusive('\n') {
        sanitizer.push_line(line);
    }
    SanitizedReply {
        is_truncated: sanitizer.closing_tag.is_some(),
        text: sanitizer.text.into(),
        implicit_reasoning: sanitizer.implicit_reasoning,
        last_block_offset: sanitizer.last_block_offset,
    }
}

/// Returns whether `line` has a closing delimiter that would end a reasoning block outside a fence.
pub fn has_closing_tag(line: &str) -> bool {
    find_tags(line).any(|tag| tag.ends_implicit_block(line))
}

#[derive(Default)]
struct Sanitizer {
    text: String,
    fence_tracker: FenceTracker,
    /// The delimiter that ends the open reasoning block.
    closing_tag: Option<&'static str>,
    /// The offset in `text` at which the reasoning starts if a closing tag occurs while no block is
    /// open: the offset of the last mid-line opening tag, or else 0, since chat templates put the
    /// opening tag in the prompt.
    implicit_start: usize,
    implicit_reasoning: String,
    last_block_offset: usize,
    has_unfenced_escapes: bool,
}

impl Sanitizer {
    fn push_line(&mut self, raw_line: &str) {
        if let Some(fence) = self.fence_tracker.get_open_fence() {
            let line = if self.has_unfenced_escapes || raw_line.contains(fence) {
                strip_escapes(raw_line)
            } else {
                raw_line.into()
            };
            self.fence_tracker.classify_line(&line);
            return self.text.push_str(&line);
        }
        let line = strip_escapes(raw_line);
        self.has_unfenced_escapes |= line.len() < raw_line.len();
        if line.trim() == OLLAMA_CLOSING_LINE {
            (self.implicit_start, self.last_block_offset) = (0, 0);
            self.implicit_reasoning.push_str(&self.text);
            return self.text.clear();
        }
        let line_start = self.push_outside_reasoning(&line);
        self.fence_tracker.classify_line(&self.text[line_start..]);
    }

    /// Appends the parts of `line` that are not reasoning. Returns their offset in `text`.
    fn push_outside_reasoning(&mut self, line: &str) -> usize {
        let mut line_start = self.text.len();
        // The offset in `line` of the first byte that is neither appended nor discarded.
        let mut offset = 0;
        let mut has_inline_opening = false;
        for tag in find_tags(line) {
            if let Some(closing_tag) = self.closing_tag {
                if tag.delimiter == closing_tag {
                    (self.closing_tag, offset) = (None, tag.end);
                }
                continue;
            }
            let prefix = &line[offset..tag.start];
            self.text.push_str(prefix);
            offset = tag.start;
            if let Some(closing_tag) = tag.closing_tag {
                let is_marker_value = prefix.trim_end_matches([' ', '*']).ends_with([':', '：'])
                    && super::markers::parse_marker(prefix).is_some();
                if is_marker_value || (!has_inline_opening && prefix.trim().is_empty()) {
                    self.closing_tag = Some(closing_tag);
                    self.last_block_offset = self.text.len();
                } else {
                    (self.implicit_start, has_inline_opening) = (self.text.len(), true);
                }
            } else if tag.ends_implicit_block(line)
                // A pair of tags in mid-sentence is text about reasoning blocks.
                && (!has_inline_opening || line[tag.end..].trim_start().is_empty())
            {
                if self.implicit_start == 0 {
                    self.implicit_reasoning.push_str(&self.text);
                }
                self.text.truncate(self.implicit_start);
                self.last_block_offset = self.text.len();
                line_start = line_start.min(self.text.len());
                offset = tag.end;
            }
        }
        if self.closing_tag.is_none() {
            self.text.push_str(&line[offset..]);
        }
        line_start
    }
}

struct Tag {
    start: usize,
    end: usize,
    delimiter: &'static str,
    /// The matching closing delimiter, if this tag opens a block.
    closing_tag: Option<&'static str>,
}

impl Tag {
    /// Returns whether this closing tag ends a block that no tag opened. A closing tag that follows
    /// a space in mid-line is treated as a word of a sentence.
    fn ends_implicit_block(&self, line: &str) -> bool {
        let prefix = &line[..self.start];
        self.closing_tag.is_none() && (!prefix.ends_with(' ') || prefix.trim_end().is_empty())
    }
}

/// Returns the reasoning delimiters in `line`, excluding those in quotation marks or inline code.
fn find_tags(line: &str) -> impl Iterator<Item = Tag> {
    line.match_indices(['<', '[']).filter_map(|(start, _)| {
        line[start + 1..].chars().next().filter(|&next_character| {
            next_character.is_ascii_alphabetic() || matches!(next_character, '/' | '|')
        })?;
        let mut delimiters =
            REASONING_TAGS
                .iter()
                .flat_map(|&(opening_delimiter, closing_delimiter)| {
                    [
                        (opening_delimiter, Some(closing_delimiter)),
                        (closing_delimiter, None),
                    ]
                });
        let (delimiter, closing_tag) = delimiters.find(|(delimiter, _)| {
            let candidate = line.get(start..start + delimiter.len());
            candidate.is_some_and(|candidate| candidate.eq_ignore_ascii_case(delimiter))
        })?;
        let end = start + delimiter.len();
        let is_quoted = ['`', '"', '\'']
            .iter()
            .any(|&quote| line[..start].ends_with(quote) && line[end..].starts_with(quote));
        (!is_quoted).then_some(Tag {
            start,
            end,
            delimiter,
            closing_tag,
        })
    })
}
