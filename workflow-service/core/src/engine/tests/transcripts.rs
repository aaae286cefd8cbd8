//! Transcripts are idempotent by offset and bounded, and their tool calls become spans.

use copse_core::{
    Timestamp,
    telemetry::{SpanKind, SpanStatus},
};
use copse_proto::v1::{TranscriptEntry, TranscriptEntryKind};

use super::prelude::*;
use crate::{
    engine::{
        Token, TranscriptIndex, join_chunks,
        state::archive::{self, StoredMessage},
    },
    transcript::RETAINED_BYTES_PER_END,
};

fn build_entry(kind: TranscriptEntryKind, tool_call_id: &str, text: &str) -> TranscriptEntry {
    TranscriptEntry {
        kind: kind.into(),
        text: text.into(),
        tool_call_id: tool_call_id.into(),
        tool: "Bash".into(),
        ..Default::default()
    }
}

impl EngineFixture {
    fn report_entries(
        &mut self,
        step: &v1::Step,
        offset: u32,
        transcript: Vec<TranscriptEntry>,
    ) -> ReportStatus {
        let progress = v1::StepProgress {
            usage: None,
            transcript,
            transcript_offset: offset,
        };
        self.report_step(step, Kind::Progress(progress))
    }

    /// Reports a log entry for each of the space-separated `texts`.
    fn report_lines(&mut self, step: &v1::Step, offset: u32, texts: &str) -> ReportStatus {
        let entries = texts
            .split(' ')
            .map(|text| build_entry(TranscriptEntryKind::Log, "", text));
        self.report_entries(step, offset, entries.collect())
    }

    /// Returns the texts of the entries from `offset`, as `GetTranscript` reads them.
    fn read_transcript(&self, step: &v1::Step, offset: u32) -> Vec<String> {
        let token = Token::parse(&step.token).unwrap();
        let index: TranscriptIndex = match self.store.state().get_live_transcript(&token) {
            Some((_, index)) => index,
            None => self
                .store
                .get_archived(&archive::get_transcript_index_key(&token))
                .unwrap(),
        };
        let after_key = index.get_scan_start(&token, offset);
        let rows = self
            .store
            .scan_archive(&archive::get_transcript_prefix(&token))
            .into_iter();
        let rows = rows.filter(|(key, _)| Some(key) > after_key.as_ref());
        let (entries, next_offset) =
            join_chunks(rows.map(|(_, StoredMessage(chunk))| chunk), offset);
        assert_eq!(next_offset, index.end_offset.max(offset));
        entries.into_iter().map(|entry| entry.text).collect()
    }
}

#[test]
fn overlapping_and_late_reports_append_each_entry_once() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    fixture.report_lines(&step, 0, "0 1");
    fixture.restart_service(SECOND);
    fixture.report_lines(&step, 0, "0 1 2");
    fixture.report_lines(&step, 1, "1");
    assert_eq!(fixture.read_transcript(&step, 0), ["0", "1", "2"]);

    fixture.stop_run();
    for _ in 0..2 {
        assert_eq!(
            fixture.report_lines(&step, 2, "2 3"),
            ReportStatus::Withdrawn
        );
    }
    fixture.report_lines(&step, 6, "6");
    let texts = fixture.read_transcript(&step, 1);
    assert_eq!([&texts[..3], &texts[4..]].concat(), ["1", "2", "3", "6"]);
    assert!(texts[3].starts_with("[entries 5 to 6 omitted"), "{texts:?}");

    fixture.advance_time(31 * DAY);
    let keys = fixture.store.list_archive_keys();
    assert!(
        keys.iter().all(|key| !key.as_str().contains("transcript")),
        "{keys:?}"
    );
}

#[test]
fn an_oversized_report_is_invalid_and_records_nothing() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    let entries = vec![TranscriptEntry::default(); 10_001];
    assert_eq!(
        fixture.report_entries(&step, 0, entries),
        ReportStatus::Invalid
    );
    assert_eq!(
        fixture.report_lines(&step, u32::MAX, "x"),
        ReportStatus::Invalid
    );
    assert_eq!(fixture.read_transcript(&step, 0), [""; 0]);
}

#[test]
fn a_long_transcript_keeps_its_start_and_end_and_is_readable_from_any_offset() {
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
        let step = fixture.take_step("a");
        let format_text = |offset: u32| format!("{offset:010000}");
        let mut end_offset = 0;
        while end_offset < 600 {
            let offsets = end_offset..end_offset + rng.u32(1..300).min(rng.u32(1..300));
            let texts: Vec<_> = offsets.clone().map(format_text).collect();
            fixture.report_lines(&step, offsets.start, &texts.join(" "));
            end_offset = offsets.end;
        }
        let texts = fixture.read_transcript(&step, 0);
        let head_count = texts.iter().position(|text| text.starts_with('[')).unwrap() as u32;
        let tail_start = end_offset - (texts.len() as u32 - head_count - 1);
        for retained_count in [head_count, end_offset - tail_start] {
            let expected_bytes = RETAINED_BYTES_PER_END..RETAINED_BYTES_PER_END * 3 / 2;
            assert!(
                expected_bytes.contains(&(retained_count as usize * 10_000)),
                "seed {seed}"
            );
        }
        for offset in [
            0,
            head_count,
            tail_start,
            end_offset,
            rng.u32(..head_count),
            rng.u32(tail_start..end_offset),
        ] {
            let mut texts = fixture.read_transcript(&step, offset);
            let notice_count = texts.extract_if(.., |text| text.starts_with('[')).count();
            assert_eq!(notice_count, usize::from(offset < tail_start));
            let offsets = (offset..head_count).chain(offset.max(tail_start)..end_offset);
            assert!(
                offsets.map(format_text).eq(texts),
                "seed {seed}, offset {offset}"
            );
        }
    }
}

#[test]
fn each_tool_call_is_one_span_under_its_attempt() {
    use TranscriptEntryKind::{ToolCall, ToolResult};
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    fixture.store.enable_tracing();
    fixture.start_run("task");
    let (step, start_time) = (fixture.take_step("a"), fixture.store.now());
    let entries = vec![
        build_entry(ToolCall, "slow", "make"),
        build_entry(ToolCall, "denied", "rm"),
        TranscriptEntry {
            failed: true,
            ..build_entry(ToolResult, "denied", "no")
        },
        build_entry(ToolCall, "unfinished", "sleep"),
    ];
    fixture.report_entries(&step, 0, entries.clone());
    fixture.report_entries(&step, 0, entries);
    fixture.restart_service(MINUTE);
    let result = TranscriptEntry {
        at: Some((start_time + SECOND).into()),
        ..build_entry(ToolResult, "slow", "built")
    };
    fixture.report_entries(&step, 4, vec![result]);
    fixture.stop_run();
    fixture.report_entries(&step, 5, vec![build_entry(ToolCall, "late", "ls")]);

    let spans = fixture.store.spans();
    let attempt_span = spans
        .iter()
        .find(|span| span.kind == SpanKind::Agent)
        .unwrap();
    let tool_spans = spans.iter().filter(|span| span.kind == SpanKind::Tool);
    let summaries: Vec<(String, SpanStatus, Option<Timestamp>)> = tool_spans
        .map(|span| {
            assert_eq!(
                (span.parent, span.name.as_str()),
                (Some(attempt_span.id), "Bash")
            );
            let texts: Vec<_> = span.content.iter().map(|(_, text)| text.as_str()).collect();
            (texts.join(" "), span.outcome.clone(), span.end)
        })
        .collect();
    let expected = [
        (
            "rm no".into(),
            SpanStatus::Error("failed".into()),
            Some(start_time),
        ),
        (
            "make built".into(),
            SpanStatus::Ok,
            Some(start_time + SECOND),
        ),
        ("sleep".into(), SpanStatus::Unset, None),
        ("ls".into(), SpanStatus::Unset, None),
    ];
    assert_eq!(summaries, expected);
}

#[test]
fn a_prompt_is_archived_only_if_the_workflow_cannot_rebuild_it() {
    let mut fixture = EngineFixture::new();
    fixture.register_bot("editor", "1", None).prompt = "Be terse.".into();
    let build_workflow = |prompt: &str| {
        WorkflowBuilder::new("edited>based>plain")
            .modify_node("edited", |node| node.prompt = prompt.into())
            .modify_node("based", |node| node.bot_id = "editor".into())
            .modify_node("plain", |node| node.prompt = "Unchanged.".into())
    };
    fixture.save_as("owner", build_workflow("First.")).unwrap();
    fixture.start_run("task");
    fixture.take_step("edited");
    fixture.save_as("owner", build_workflow("Second.")).unwrap();
    fixture.save_as("owner", build_workflow("Third.")).unwrap();
    fixture.complete_steps("edited based plain");

    let rows = fixture
        .store
        .scan_archive::<String>(&archive::get_prompts_prefix(&fixture.run_id));
    let prompts: Vec<_> = rows.iter().map(|(_, prompt)| prompt).collect();
    assert_eq!(prompts, ["Be terse.", "First."]);
}
