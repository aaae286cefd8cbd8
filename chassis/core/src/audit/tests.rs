use std::sync::Arc;

use copse_proto::v1::{ListAuditEventsRequest, ListAuditEventsResponse};

use super::*;
use crate::{
    Actor, Error, Timestamp,
    state::{EncodedRow, TestStore},
};

const DAY: Duration = Duration::from_hours(24);

/// A state machine whose only state is its retention.
#[derive(Clone, Default)]
struct Retention(Option<u32>);

impl StateMachine for Retention {
    const NAME: &'static str = "retention";
    type Event = ();

    fn restore_row(&mut self, _: &Key, _: Option<EncodedRow<'_>>) -> anyhow::Result<()> {
        Ok(())
    }

    fn get_audit_retention_days(&self) -> u32 {
        self.0.unwrap_or(DEFAULT_RETENTION_DAYS)
    }
}

type Store = TestStore<Retention>;

fn write_as(
    store: &mut Store,
    holder: &str,
    command: impl Fn(&mut Retention, &mut Context<()>) -> Result<()>,
) -> Result<()> {
    store.write(|state, cx| {
        cx.set_actor(Arc::new(Actor {
            holder: holder.into(),
            ..Actor::default()
        }));
        let describe = |_: &()| AuditEvent {
            action: "SaveWorkflow".into(),
            ..AuditEvent::default()
        };
        run_audited(state, cx, &command, describe)
    })
}

fn change_row(_: &mut Retention, cx: &mut Context<()>) -> Result<()> {
    cx.save_archive_row(Key::new("row"), &0, None);
    Ok(())
}

fn load_rows(store: &Store) -> Vec<(Key, AuditEvent)> {
    let rows = store.scan_archive(&get_events_prefix()).into_iter().rev();
    rows.map(|(key, StoredMessage(event))| (key, event))
        .collect()
}

fn list_holders(store: &Store) -> Vec<String> {
    let rows = load_rows(store).into_iter();
    rows.map(|(_, event)| event.holder).collect()
}

#[test]
fn only_a_command_that_commits_a_change_has_an_event() {
    let mut store = Store::new();
    write_as(&mut store, "changed", change_row).unwrap();
    write_as(&mut store, "unchanged", |_, _| Ok(())).unwrap();
    write_as(&mut store, "rejected", |state, cx| {
        change_row(state, cx)?;
        cx.get_audit_notes().has_external_effect = true;
        Err(Error::invalid_field("field", "is invalid"))
    })
    .unwrap_err();
    write_as(&mut store, "dry-run", |state, cx| {
        cx.discard_changes();
        change_row(state, cx)
    })
    .unwrap();
    write_as(&mut store, "external", |_, cx| {
        cx.get_audit_notes().has_external_effect = true;
        Ok(())
    })
    .unwrap();
    assert_eq!(list_holders(&store), ["external", "changed"]);
    assert_eq!(store.revision(), 2);
}

#[test]
fn a_shorter_retention_expires_neither_earlier_events_nor_its_own() {
    let mut store = Store::new();
    write_as(&mut store, "before", change_row).unwrap();
    write_as(&mut store, "change", |state, cx| {
        state.0 = Some(1);
        change_row(state, cx)
    })
    .unwrap();
    write_as(&mut store, "after", change_row).unwrap();
    store.advance_clock(DAY * 364);
    assert_eq!(list_holders(&store), ["change", "before"]);
    store.advance_clock(DAY);
    assert!(list_holders(&store).is_empty());
}

#[test]
fn an_event_has_a_bounded_size() {
    let mut store = Store::new();
    write_as(&mut store, "alice", |state, cx| {
        let notes = cx.get_audit_notes();
        notes.target = Some("x".repeat(10_000));
        notes.details = vec!["周".repeat(10_000)];
        change_row(state, cx)
    })
    .unwrap();
    let (_, event) = load_rows(&store).remove(0);
    assert_eq!(event.summary.chars().count(), MAX_SUMMARY_CHARS);
    assert_eq!(event.target.chars().count(), MAX_VALUE_CHARS + 1);
}

/// Reads one page from `rows`, which are in descending order.
fn read_page(rows: &[(Key, AuditEvent)], query: &AuditQuery) -> ListAuditEventsResponse {
    let (mut scan, mut read_count) = (PageScan::new(query), 0);
    while let Some((end_key, row_count)) = scan.get_next_read() {
        let start = rows.partition_point(|(key, _)| end_key.as_ref().is_some_and(|end| key >= end));
        read_count += row_count;
        scan.add_rows(rows[start..].iter().take(row_count).cloned().collect());
    }
    assert!(read_count <= MAX_SCANNED_EVENTS);
    scan.finish_page()
}

#[test]
fn merged_pages_list_each_matching_event_once_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut store = Store::new();
    let start_time = store.now();
    for index in 0..2 * MAX_SCANNED_EVENTS + 500 {
        let holder = match index % 997 {
            0 => "rare",
            1 => "rare/ci",
            2 => "rarely",
            _ => "common",
        };
        write_as(&mut store, holder, change_row).unwrap();
        if index % 500 == 0 {
            store.advance_clock(Duration::from_secs(1));
        }
    }
    let all_rows = load_rows(&store);
    let (first_rows, second_rows): (Vec<_>, Vec<_>) =
        all_rows.iter().cloned().partition(|_| random.u8(..10) == 0);
    let at_second = |seconds| start_time + Duration::from_secs(seconds);
    for (holder, seconds, page_size, expected_holders) in [
        (
            "",
            0..30,
            1000,
            &["common", "rare", "rare/ci", "rarely"][..],
        ),
        ("rare", 0..30, 1, &["rare", "rare/ci"]),
        ("rare", 0..30, 100, &["rare", "rare/ci"]),
        ("common", 3..5, 77, &["common"]),
        ("nobody", 0..30, 5, &[]),
    ] {
        let time_range = at_second(seconds.start)..at_second(seconds.end);
        let mut request = ListAuditEventsRequest {
            holder: holder.into(),
            action: if holder.is_empty() {
                ""
            } else {
                "save-workflow"
            }
            .into(),
            since: Some(time_range.start.into()),
            until: Some(time_range.end.into()),
            page_size,
            ..ListAuditEventsRequest::default()
        };
        let mut listed_keys = Vec::new();
        loop {
            let query = AuditQuery::parse(&request, &["SaveWorkflow"]).unwrap();
            let pages = [&first_rows, &second_rows].map(|rows| read_page(rows, &query));
            let page = merge_pages(pages, query.page_size);
            assert!(page.events.len() <= query.page_size);
            let ids = page.events.iter().map(|event| &event.id);
            listed_keys.extend(ids.map(|id| get_events_prefix().with_part(id)));
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
        let expected_rows = all_rows.iter().filter(|(_, event)| {
            expected_holders.contains(&event.holder.as_str())
                && time_range.contains(&Timestamp::from(event.at.unwrap()))
        });
        let expected_keys: Vec<_> = expected_rows.map(|(key, _)| key.clone()).collect();
        assert_eq!(expected_keys.is_empty(), holder == "nobody");
        assert!(listed_keys == expected_keys, "{holder} {page_size}");
    }
}

#[test]
fn an_invalid_query_names_its_field() {
    let get_invalid_field = |modify: fn(&mut ListAuditEventsRequest)| {
        let mut request = ListAuditEventsRequest::default();
        modify(&mut request);
        let mut error = AuditQuery::parse(&request, &["SaveWorkflow"]).unwrap_err();
        error.violations.remove(0).field
    };
    let invalid_fields = [
        get_invalid_field(|request| request.action = "Poll".into()),
        get_invalid_field(|request| request.page_token = "../x".into()),
        get_invalid_field(|request| request.holder = "x".repeat(2000)),
        get_invalid_field(|request| {
            request.since = Some(Timestamp::from_millis(2).into());
            request.until = Some(Timestamp::from_millis(1).into());
        }),
    ];
    assert_eq!(invalid_fields, ["action", "page_token", "holder", "since"]);
}
