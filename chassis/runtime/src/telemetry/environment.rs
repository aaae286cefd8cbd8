//! Reads `OTEL_*` variables according to the OpenTelemetry specification: an empty variable is
//! unset, enum values are case-insensitive, and an invalid value is logged and ignored.

use std::{env, num::NonZero, time::Duration};

use opentelemetry_sdk::trace::{BatchConfig, BatchConfigBuilder, Sampler};

const DEFAULT_QUEUE_SIZE: usize = 2048;
const DEFAULT_SCHEDULE_DELAY_MILLIS: u32 = 5000;

pub(super) fn get_variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Passes the lower-cased value of the variable `name` to `parse`. `expected` describes the valid
/// values for the warning.
pub(super) fn parse_variable<T>(
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    let value = get_variable(name)?;
    let parsed_value = parse(&value.to_ascii_lowercase());
    if parsed_value.is_none() {
        tracing::warn!("ignoring {name}={value:?}: it must be {expected}");
    }
    parsed_value
}

pub(super) fn parse_boolean(name: &str) -> Option<bool> {
    parse_variable(name, "true or false", |value| value.parse().ok())
}

/// Calls `read` with `OTEL_EXPORTER_OTLP_TRACES_<option>`, and falls back to
/// `OTEL_EXPORTER_OTLP_<option>`.
pub(super) fn read_exporter_option<T>(option: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    read(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))
        .or_else(|| read(&format!("OTEL_EXPORTER_OTLP_{option}")))
}

pub(super) fn is_tracing_disabled() -> bool {
    let is_exporter_none = parse_variable("OTEL_TRACES_EXPORTER", "otlp or none", |list| {
        let contains = |name| list.split(',').any(|entry| entry.trim() == name);
        (contains("none") || contains("otlp")).then(|| contains("none"))
    });
    parse_boolean("OTEL_SDK_DISABLED") == Some(true) || is_exporter_none == Some(true)
}

pub(super) fn read_sampler() -> Sampler {
    let expected = "always_on, always_off or traceidratio, with or without the prefix parentbased_";
    let sampler = parse_variable("OTEL_TRACES_SAMPLER", expected, |name| {
        let root_name = name.strip_prefix("parentbased_");
        let root = match root_name.unwrap_or(name) {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            "traceidratio" => Sampler::TraceIdRatioBased(read_sampling_ratio()),
            _ => return None,
        };
        Some(match root_name {
            Some(_) => Sampler::ParentBased(Box::new(root)),
            None => root,
        })
    });
    sampler.unwrap_or_else(|| Sampler::ParentBased(Box::new(Sampler::AlwaysOn)))
}

fn read_sampling_ratio() -> f64 {
    let parse = |value: &str| {
        value
            .parse()
            .ok()
            .filter(|ratio| (0.0..=1.0).contains(ratio))
    };
    parse_variable("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", parse).unwrap_or(1.0)
}

pub(super) fn read_batch_config(default_batch_size: usize) -> BatchConfig {
    let read_size = |name| {
        let parse = |value: &str| value.parse().ok().map(NonZero::<usize>::get);
        parse_variable(name, "a positive integer", parse)
    };
    let queue_size = read_size("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(DEFAULT_QUEUE_SIZE);
    let batch_size = read_size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(default_batch_size);
    let delay = parse_millis("OTEL_BSP_SCHEDULE_DELAY").unwrap_or(DEFAULT_SCHEDULE_DELAY_MILLIS);
    BatchConfigBuilder::default()
        .with_max_queue_size(queue_size)
        .with_max_export_batch_size(batch_size)
        // With a `delay` of 0, the export thread would busy-loop.
        .with_scheduled_delay(Duration::from_millis(delay.max(1).into()))
        .build()
}

pub(super) fn parse_millis(name: &str) -> Option<u32> {
    parse_variable(name, "a number of milliseconds", |value| value.parse().ok())
}
