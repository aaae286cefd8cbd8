//! Splits a reply into lines, and classifies each as prose, a quotation or part of a fenced block.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    Prose,
    /// A block quote or an indented code block.
    Quote,
    FenceStart,
    Fenced,
    FenceEnd,
}

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// The text without its line ending.
    pub text: &'a str,
    /// The byte offset of the line in the reply.
    pub start: usize,
    pub kind: LineKind,
}

impl Line<'_> {
    pub fn get_end_offset(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }
}

pub const EMPHASIS: [char; 3] = ['*', '_', '`'];
/// The minimum number of backticks or tildes that open a fenced block.
const MIN_FENCE_LENGTH: usize = 3;
/// The maximum indent of a closing fence relative to the label, if the block opened after `label:`.
const LABEL_FENCE_INDENT: usize = 3;

/// The minimum indent of an indented code block, relative to the first line of the reply.
const CODE_BLOCK_INDENT: usize = 4;

/// Tracks fenced blocks from line to line.
///
/// Unlike in CommonMark, a fence with an info string inside a block opens a nested block, because
/// models nest fences of one length. A line with a shorter or deeper fence is content, so a fence
/// that is longer than any inside it delimits its content exactly.
#[derive(Default)]
pub struct FenceTracker {
    /// The fence of the outermost open block.
    fence: String,
    max_indent: usize,
    depth: usize,
}

impl FenceTracker {
    pub fn get_open_fence(&self) -> Option<&str> {
        (self.depth > 0).then_some(&self.fence)
    }

    pub fn classify_line(&mut self, line: &str) -> LineKind {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if self.depth > 0 {
            if indent <= self.max_indent
                && content.starts_with(&self.fence)
                && let Some((_, info_string)) = parse_fence(content)
            {
                if info_string.is_empty() {
                    self.depth -= 1;
                } else {
                    self.depth += 1;
                }
            }
            return if self.depth == 0 {
                LineKind::FenceEnd
            } else {
                LineKind::Fenced
            };
        }
        if let Some((fence, _)) = parse_fence(content) {
            self.open_block(fence, indent);
            return LineKind::FenceStart;
        }
        if content.starts_with('>') {
            return LineKind::Quote;
        }
        if let Some(fence) = parse_fence_after_label(content) {
            self.open_block(fence, indent + LABEL_FENCE_INDENT);
        }
        LineKind::Prose
    }

    fn open_block(&mut self, fence: &str, max_indent: usize) {
        fence.clone_into(&mut self.fence);
        (self.max_indent, self.depth) = (max_indent, 1);
    }
}

pub fn split_lines(reply: &str) -> Vec<Line<'_>> {
    let mut fence_tracker = FenceTracker::default();
    let mut next_start = 0;
    let lines = reply.split_inclusive('\n').map(|raw_line| {
        let text = raw_line.trim_end_matches(['\n', '\r']);
        let (start, kind) = (next_start, fence_tracker.classify_line(text));
        next_start += raw_line.len();
        Line { text, start, kind }
    });
    let mut lines: Vec<_> = lines.collect();
    classify_indented_code(&mut lines);
    lines
}

/// As in CommonMark, an indented code block starts after a blank line.
fn classify_indented_code(lines: &mut [Line]) {
    let mut base_indent = None;
    let mut can_be_code = false;
    for line in lines {
        if line.is_blank() {
            can_be_code = true;
            continue;
        }
        let widths = line.text.bytes().map_while(|byte| match byte {
            b' ' => Some(1),
            b'\t' => Some(CODE_BLOCK_INDENT),
            _ => None,
        });
        let indent: usize = widths.sum();
        can_be_code &= indent >= *base_indent.get_or_insert(indent) + CODE_BLOCK_INDENT;
        if can_be_code && line.kind == LineKind::Prose {
            line.kind = LineKind::Quote;
        }
    }
}

pub fn trim_blank_lines<'l, 'a>(lines: &'l [Line<'a>]) -> &'l [Line<'a>] {
    let start = lines.iter().take_while(|line| line.is_blank()).count();
    let last_index = lines.iter().rposition(|line| !line.is_blank());
    last_index.map_or(&[], |last_index| &lines[start..=last_index])
}

/// Returns the exact content of the fenced block that `lines` consist of. The first line opens the
/// block, with `info_string`. Returns `None` if the block is unclosed or other text follows.
pub fn get_fenced_content<'a>(
    reply: &'a str,
    lines: &[Line],
    info_string: &str,
) -> Option<&'a str> {
    let [opening_line, inner_lines @ .., closing_line] = lines else {
        return None;
    };
    // In a Markdown block, a nested opening fence without an info string is indistinguishable from
    // the block's closing fence.
    let is_document = matches!(info_string.trim(), "markdown" | "md");
    let is_content = |line: &Line| match line.kind {
        LineKind::Fenced => true,
        LineKind::FenceStart => is_document && matches!(parse_fence(line.text), Some((_, ""))),
        LineKind::Prose | LineKind::Quote | LineKind::FenceEnd => is_document,
    };
    if closing_line.kind != LineKind::FenceEnd || !inner_lines.iter().all(is_content) {
        return None;
    }
    let Some(first_line) = inner_lines.first() else {
        return Some("");
    };
    let content = &reply[first_line.start..closing_line.start - 1];
    let uses_crlf = reply[opening_line.get_end_offset()..].starts_with('\r');
    Some(
        content
            .strip_suffix('\r')
            .filter(|_| uses_crlf)
            .unwrap_or(content),
    )
}

/// Returns the content of `reply` if it consists of one fenced block.
pub fn unwrap_fenced_reply<'a>(reply: &'a str, lines: &[Line]) -> Option<&'a str> {
    let lines = trim_blank_lines(lines);
    let (_, info_string) = parse_fence(lines.first()?.text)?;
    get_fenced_content(reply, lines, info_string)
}

/// Returns the fence that starts `line`, and its info string. Returns `None` if more backticks
/// follow, because that is inline code.
pub fn parse_fence(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let mark = line.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let (fence, info_string) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= MIN_FENCE_LENGTH && !info_string.contains('`')).then_some((fence, info_string))
}

/// Returns a fence that opens after `label:`. That is invalid Markdown, but models write it, and
/// close it normally.
fn parse_fence_after_label(line: &str) -> Option<&str> {
    if !line.bytes().any(|byte| matches!(byte, b'`' | b'~')) {
        return None;
    }
    let (_, rest) = line.split_once([':', '：'])?;
    let (fence, info_string) = parse_fence(rest.trim_start_matches(['*', '_']))?;
    (!info_string.contains([' ', '~'])).then_some(fence)
}

/// Strips the Markdown prefix of `line`: block quote marks, a heading mark, a bullet or a number.
pub fn strip_bullet(line: &str) -> &str {
    let line = line.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '>' | '#'));
    let after_digits = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let suffix = if after_digits.len() < line.len() {
        after_digits.strip_prefix(['.', ')'])
    } else {
        line.strip_prefix(['-', '*', '+', '•'])
    };
    let suffix = suffix.filter(|suffix| suffix.starts_with(char::is_whitespace));
    suffix.map_or(line, str::trim_start)
}
