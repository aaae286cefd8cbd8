//! A minimal state machine that uses every feature of the store, and helpers that drive it.

use std::{sync::Arc, thread::sleep, time::Duration};

use copse_core::{
    Namespace, Result, Timestamp,
    state::{Context, EncodedRow, Key, StateMachine},
};
use copse_store::{Call, Snapshot, Store, WatchUpdate, idempotency::IdempotencyKey};
use futures_util::{Stream, StreamExt};
use imbl::OrdMap;

use super::Replica;

/// A map of named counters. `alarm` is a timer's deadline, `fired` counts its firings, and `outbox`
/// requests an effect. While `slices` is positive the timer fires again immediately. `timer_millis`
/// makes the timer slow, `timer_panics` makes it panic, and `grace_millis` delays it after an
/// outage. Restoring the row `restore_millis` takes that many milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterState(pub OrdMap<String, i64>);

pub type TestContext = Context<String>;

impl CounterState {
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn get_duration(&self, name: &str) -> Duration {
        Duration::from_millis(self.get(name) as u64)
    }

    /// Adds `amount` to the counter `name`, and returns its new value. A counter at zero has no
    /// row.
    pub fn add(&mut self, cx: &mut TestContext, name: &str, amount: i64) -> i64 {
        let (key, value) = (Key::new("number").with_part(name), self.get(name) + amount);
        if value == 0 {
            self.0.remove(name);
            cx.delete_row(key);
        } else {
            self.0.insert(name.to_owned(), value);
            cx.save_row(key, &Arc::new(value));
        }
        cx.emit_event(format!("{name}={value}"));
        value
    }
}

impl StateMachine for CounterState {
    const NAME: &'static str = "ledger";
    type Event = String;

    fn restore_row(
        &mut self,
        key: &Key,
        encoded_row: Option<EncodedRow<'_>>,
    ) -> anyhow::Result<()> {
        let name = key.iter_parts().nth(1).unwrap().into_owned();
        match encoded_row {
            Some(encoded_row) => self.0.insert(name.clone(), encoded_row.decode()?),
            None => self.0.remove(&name),
        };
        if name == "restore_millis" {
            sleep(self.get_duration(&name));
        }
        Ok(())
    }

    fn get_next_deadline(&self, contact_since: Timestamp) -> Option<Timestamp> {
        let alarm = Timestamp::from_millis(*self.0.get("alarm")?);
        Some(alarm.max(contact_since + self.get_duration("grace_millis")))
    }

    fn fire_deadlines(&mut self, cx: &mut TestContext) {
        assert_eq!(self.get("timer_panics"), 0, "injected timer panic");
        sleep(self.get_duration("timer_millis"));
        if self.get("slices") > 0 {
            self.add(cx, "slices", -1);
        } else {
            self.add(cx, "alarm", -self.get("alarm"));
        }
        self.add(cx, "fired", 1);
    }

    fn get_derived_bytes(&self) -> usize {
        self.get("derived_bytes") as usize
    }

    fn has_effects(&self) -> bool {
        self.get("outbox") > 0
    }
}

/// The effects handler. It fails twice, and then empties `outbox`.
pub async fn deliver_outbox(
    store: Store<CounterState>,
    namespace: Namespace,
    state: Arc<Snapshot<CounterState>>,
) -> anyhow::Result<()> {
    let call = Call::new_internal(namespace);
    if state.get("effect_panics") > 0 {
        let write_future = store.write(&call, |state, cx| Ok(state.add(cx, "effect_panics", -1)));
        panic!("injected effect panic, {} left", write_future.await?);
    }
    let attempt_count = store.write(&call, |state, cx| Ok(state.add(cx, "tries", 1)));
    anyhow::ensure!(attempt_count.await? > 2, "injected effect failure");
    let sent_count = state.get("outbox");
    let write_future = store.write(&call, move |state, cx| {
        Ok(state.add(cx, "outbox", -sent_count))
    });
    Ok(write_future.await.map(drop)?)
}

pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn create_call() -> Call {
    Call::new_internal(Namespace::default())
}

pub fn create_idempotent_call(caller: &str, key: &str, request: &str) -> Call {
    let request = request.to_owned();
    let idempotency_key = IdempotencyKey::new("", Some(caller), key, &request);
    Call::new(Namespace::default(), prost::Message::encoded_len(&request))
        .with_caller(Some(caller.into()), None, false)
        .with_idempotency_key(Some(idempotency_key))
}

/// Returns the events and cursor of the next commit in `watch`.
pub async fn receive_commit(
    watch: &mut (impl Stream<Item = Result<WatchUpdate<CounterState>>> + Unpin),
) -> Result<(Vec<String>, String)> {
    match watch.next().await.unwrap()? {
        WatchUpdate::Commit { events, cursor, .. } => Ok((events, cursor)),
        WatchUpdate::Snapshot(_) => panic!("expected a commit"),
    }
}

impl Replica {
    pub async fn add_with_call(&self, call: &Call, name: &str, amount: i64) -> Result<i64> {
        let name = name.to_owned();
        let add_command =
            move |state: &mut CounterState, cx: &mut TestContext| Ok(state.add(cx, &name, amount));
        self.store.write(call, add_command).await
    }

    pub async fn add_to_counter(&self, name: &str, amount: i64) -> i64 {
        self.add_with_call(&create_call(), name, amount)
            .await
            .unwrap()
    }

    /// Waits up to `timeout` for a job, and takes it if there is one. Returns the revision.
    pub async fn take_job(&self, call: &Call, timeout: Duration) -> Result<u64> {
        let take_command = |state: &mut CounterState, cx: &mut TestContext| {
            if state.get("jobs") > 0 {
                state.add(cx, "jobs", -1);
            }
            Ok(cx.get_revision())
        };
        let is_ready = |state: &CounterState, _| state.get("jobs") > 0;
        self.store
            .write_when(call, timeout, is_ready, take_command)
            .await
    }

    pub async fn read_snapshot(&self) -> Arc<Snapshot<CounterState>> {
        self.store.read(&Namespace::default()).await.unwrap()
    }

    pub async fn start_watch(
        &self,
        cursor: &str,
    ) -> impl Stream<Item = Result<WatchUpdate<CounterState>>> + Unpin + use<> {
        let watch = self.store.watch(&Namespace::default(), cursor).await;
        watch.unwrap().boxed()
    }

    pub async fn wait_until(
        &self,
        is_done: fn(&CounterState) -> bool,
    ) -> Arc<Snapshot<CounterState>> {
        let namespace = Namespace::default();
        let snapshot = self.store.wait_until(&namespace, WAIT_TIMEOUT, is_done);
        snapshot.await.unwrap()
    }
}
