//! The `StateMachine` implementation of `Channels`, which the store calls.

use copse_core::{
    Timestamp,
    state::{EncodedRow, Gauge, Key, StateMachine},
    telemetry::Metric,
};
use copse_proto::v1::ChannelEvent;

use super::{Cx, state::Channels, telemetry::CHANNEL_USAGE};

const OPEN_CHANNELS: Metric =
    Metric::new("copse_open_channels", "Channels whose root concept is open");

const RECLAIMABLE_CONCEPTS: Metric = Metric::new(
    "copse_reclaimable_concepts",
    "Open concepts that wait for a Reclaim",
);

impl StateMachine for Channels {
    const NAME: &'static str = "channel";
    const COUNTERS: &'static [Metric] = &[
        CHANNEL_USAGE.input_tokens,
        CHANNEL_USAGE.output_tokens,
        CHANNEL_USAGE.cached_input_tokens,
        CHANNEL_USAGE.cost_micros,
    ];
    const GAUGES: &'static [Gauge<Self>] = &[
        (OPEN_CHANNELS, |channels| channels.metadata().len()),
        (RECLAIMABLE_CONCEPTS, |channels| {
            channels.index().reclaimable_concepts.len()
        }),
    ];
    type Event = ChannelEvent;

    fn restore_row(
        &mut self,
        key: &Key,
        encoded_row: Option<EncodedRow<'_>>,
    ) -> anyhow::Result<()> {
        self.apply_stored_row(key, encoded_row)
    }

    fn get_next_deadline(&self, contact_since: Timestamp) -> Option<Timestamp> {
        self.index()
            .get_next_timeout(contact_since)
            .map(|(deadline, _)| deadline)
    }

    fn fire_deadlines(&mut self, cx: &mut Cx) {
        self.fire_liveness_timers(cx);
    }

    fn resume_from_backup(&mut self, cx: &mut Cx) {
        self.restart_liveness_timers(cx);
    }
}
