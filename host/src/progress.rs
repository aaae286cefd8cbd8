//! Collects the transcript and usage of the attempt in progress, until `progress_reporter` has sent
//! them to Copse.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard},
    time::SystemTime,
};

use copse_proto::v1::{StepProgress, TranscriptEntry, TranscriptEntryKind, Usage};
use copse_workflow_core::transcript::{RETAINED_BYTES_PER_END, get_entry_size, truncate_entry};
use tokio::sync::Notify;

/// The size at which a report takes no more entries.
const TARGET_REPORT_BYTES: usize = 256 << 10;

/// The transcript entries and usage that an executor has produced, and Copse has not yet received.
///
/// If entries are produced faster than they are sent, it keeps those that Copse would keep: the
/// start of the transcript and its end.
#[derive(Default)]
pub struct ProgressBuffer {
    state: Mutex<BufferState>,
    change_notify: Notify,
}

#[derive(Default)]
struct BufferState {
    /// The unsent entries among the transcript's first `RETAINED_BYTES_PER_END`, with their offsets.
    head: VecDeque<(u32, TranscriptEntry)>,
    /// The total size of the entries ever added to `head`.
    head_bytes: usize,
    /// The newest of the other unsent entries.
    tail: VecDeque<(u32, TranscriptEntry)>,
    /// The size of the entries now in `tail`.
    tail_bytes: usize,
    next_offset: u32,
    usage: Option<Usage>,
    sent_usage: Option<Usage>,
}

impl ProgressBuffer {
    /// Appends `entry` to the attempt's transcript, and sets its time if it has none. Never blocks.
    pub fn push_entry(&self, mut entry: TranscriptEntry) {
        truncate_entry(&mut entry);
        entry.text.shrink_to_fit();
        entry.at.get_or_insert_with(|| SystemTime::now().into());
        self.lock_state().push_entry(entry);
        self.change_notify.notify_one();
    }

    /// Appends a line of standard error, or a notice from the host.
    pub fn push_log(&self, text: impl Into<String>) {
        self.push_entry(TranscriptEntry {
            kind: TranscriptEntryKind::Log.into(),
            text: text.into(),
            ..TranscriptEntry::default()
        });
    }

    /// Sets the attempt's total usage so far.
    pub fn set_usage(&self, usage: Usage) {
        self.lock_state().usage = Some(usage);
        self.change_notify.notify_one();
    }

    pub fn get_usage(&self) -> Option<Usage> {
        self.lock_state().usage
    }

    /// Waits until an entry is added or the usage is set, counting from the previous call's return.
    pub(crate) async fn wait_for_change(&self) {
        self.change_notify.notified().await;
    }

    /// Returns the oldest consecutive unsent entries, and the usage if it is unsent. They stay in
    /// the buffer until [`Self::confirm_report`], so a cancelled call loses nothing.
    pub(crate) fn build_report(&self) -> StepProgress {
        let state = self.lock_state();
        let entries = if state.head.is_empty() {
            &state.tail
        } else {
            &state.head
        };
        let mut report = StepProgress {
            usage: state.usage.filter(|_| state.usage != state.sent_usage),
            transcript_offset: entries.front().map_or(0, |(offset, _)| *offset),
            transcript: Vec::new(),
        };
        let mut report_bytes = 0;
        for (_, entry) in entries {
            if report_bytes >= TARGET_REPORT_BYTES {
                break;
            }
            report_bytes += get_entry_size(entry);
            report.transcript.push(entry.clone());
        }
        report
    }

    /// Removes the contents of `report`, which Copse has received.
    pub(crate) fn confirm_report(&self, report: &StepProgress) {
        let mut state = self.lock_state();
        state.sent_usage = report.usage.or(state.sent_usage);
        let end_offset = report.transcript_offset + report.transcript.len() as u32;
        while state
            .head
            .pop_front_if(|(offset, _)| *offset < end_offset)
            .is_some()
        {}
        while state
            .tail
            .front()
            .is_some_and(|(offset, _)| *offset < end_offset)
        {
            state.pop_tail_entry();
        }
    }

    pub(crate) fn has_entries(&self) -> bool {
        let state = self.lock_state();
        !(state.head.is_empty() && state.tail.is_empty())
    }

    fn lock_state(&self) -> MutexGuard<'_, BufferState> {
        self.state.lock().expect("no holder panics")
    }
}

impl BufferState {
    fn push_entry(&mut self, entry: TranscriptEntry) {
        let (offset, size) = (self.next_offset, get_entry_size(&entry));
        let Some(next_offset) = offset.checked_add(1) else {
            return;
        };
        self.next_offset = next_offset;
        if self.head_bytes < RETAINED_BYTES_PER_END {
            self.head_bytes += size;
            return self.head.push_back((offset, entry));
        }
        self.tail_bytes += size;
        self.tail.push_back((offset, entry));
        while self.tail_bytes > RETAINED_BYTES_PER_END {
            self.pop_tail_entry();
        }
    }

    fn pop_tail_entry(&mut self) {
        if let Some((_, entry)) = self.tail.pop_front() {
            self.tail_bytes -= get_entry_size(&entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_buffer_keeps_the_start_and_the_end_with_their_offsets() {
        let buffer = ProgressBuffer::default();
        for line_index in 0..100_000 {
            buffer.push_log(line_index.to_string());
        }
        let (mut offsets, mut total_bytes) = (Vec::new(), 0);
        while buffer.has_entries() {
            let report = buffer.build_report();
            for (entry, offset) in report.transcript.iter().zip(report.transcript_offset..) {
                assert_eq!(entry.text, offset.to_string());
                total_bytes += get_entry_size(entry);
                offsets.push(offset);
            }
            buffer.confirm_report(&report);
        }
        assert_eq!((offsets[0], offsets.last()), (0, Some(&99_999)));
        assert_eq!(
            offsets
                .windows(2)
                .filter(|pair| pair[1] != pair[0] + 1)
                .count(),
            1
        );
        assert!(total_bytes.abs_diff(2 * RETAINED_BYTES_PER_END) < 100);
    }

    #[test]
    fn a_report_is_repeated_until_it_is_confirmed() {
        let buffer = ProgressBuffer::default();
        buffer.push_log("first");
        buffer.set_usage(Usage::default());
        let report = buffer.build_report();
        assert_eq!(report, buffer.build_report());
        assert!(report.usage.is_some());

        buffer.push_log("second");
        buffer.confirm_report(&report);
        let report = buffer.build_report();
        assert_eq!((report.usage, report.transcript_offset), (None, 1));
        assert_eq!(report.transcript[0].text, "second");
    }
}
