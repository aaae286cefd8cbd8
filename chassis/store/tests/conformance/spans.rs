//! The `tracing` spans of a commit and its statements.

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use tracing::{Id, Instrument, Subscriber, field::Field, span::Attributes};
use tracing_subscriber::{
    Layer,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

use super::TestDatabase;

/// Records each new span with its ancestors and fields, and each `follows_from` link.
#[derive(Clone, Default)]
struct SpanRecorder(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanRecorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let ancestors = context.span_scope(id).unwrap().from_root();
        let mut line = ancestors
            .map(|span| span.name())
            .collect::<Vec<_>>()
            .join("/");
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            line += &format!(" {field}={value:?}");
        });
        self.0.lock().unwrap().push(line);
    }

    fn on_follows_from(&self, id: &Id, linked_id: &Id, context: Context<'_, S>) {
        let [name, linked_name] = [id, linked_id].map(|id| context.span(id).unwrap().name());
        self.0
            .lock()
            .unwrap()
            .push(format!("{name} follows {linked_name}"));
    }
}

#[tokio::test]
async fn a_commit_is_a_child_of_one_command_and_is_linked_to_the_others() {
    // With only one dispatcher, `tracing` takes a callsite's interest from the thread that reaches it
    // first, which may belong to a concurrent test without a subscriber.
    let _second_dispatcher = tracing::Dispatch::new(tracing_subscriber::registry());
    let recorder = SpanRecorder::default();
    let subscriber = tracing_subscriber::registry().with(recorder.clone());
    let _guard = tracing::subscriber::set_default(subscriber);
    let test_database = TestDatabase::create_sqlite();
    let replica = test_database.start_replica().await;
    tokio::join!(
        replica
            .add_to_counter("secret", 1)
            .instrument(tracing::info_span!("first")),
        replica
            .add_to_counter("secret", 1)
            .instrument(tracing::info_span!("second")),
    );

    let lines = recorder.0.lock().unwrap().clone();
    for expected in [
        r#"first/commit otel.kind="internal" copse.core="ledger" copse.namespace=default"#,
        "commit follows second",
        r#"first/commit/sql otel.name="BATCH" otel.kind="client" db.system.name="sqlite""#,
    ] {
        assert!(
            lines.iter().any(|line| line.starts_with(expected)),
            "{expected}: {lines:#?}"
        );
    }
    // Statements of background tasks have no spans, and no span has row contents.
    let is_unexpected = |line: &String| line.starts_with("sql") || line.contains("secret");
    assert!(!lines.iter().any(is_unexpected), "{lines:#?}");
}
