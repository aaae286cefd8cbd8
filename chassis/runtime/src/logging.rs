//! Structured logs, on standard error.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use tracing_subscriber::{EnvFilter, Layer, Registry, filter::LevelFilter, fmt, prelude::*};

/// The target of the span that adds a call's trace id to log lines. Every filter enables it.
pub(crate) const RPC_SPAN_TARGET: &str = "copse_rpc_span";

#[derive(clap::Args, Clone, Debug)]
pub struct LogArgs {
    /// Which logs to show: a level, or filters such as `info,copse_tree=debug`
    #[arg(long, env = "COPSE_LOG", default_value = "info", value_name = "FILTER")]
    log: String,

    /// How to write logs
    #[arg(long, env = "COPSE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum LogFormat {
    Text,
    Json,
}

/// Installs the global subscriber of a process that exports no spans.
pub fn init(args: &LogArgs) -> anyhow::Result<()> {
    Registry::default().with(create_layer(args)?).init();
    Ok(())
}

/// Creates the layer that filters and writes log lines. Its filter does not affect other layers.
pub(crate) fn create_layer(args: &LogArgs) -> anyhow::Result<impl Layer<Registry> + use<>> {
    let filter = parse_filter(&args.log)
        .with_context(|| format!("--log {:?} is not a log filter", args.log))?;
    let layer = fmt::layer().with_writer(stderr);
    let layer = match args.log_format {
        LogFormat::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    Ok(layer.with_filter(filter))
}

fn parse_filter(directives: &str) -> anyhow::Result<EnvFilter> {
    // rmcp would log three lines for every request, and an error for a client that disconnects.
    let mut filter = vec!["rmcp=error", "rmcp::service=off", "sqlx=error"];
    for directive in directives.split(',') {
        // `EnvFilter` would parse a misspelled level as a module name, and then hide even errors.
        if !directive.contains('=') && directive.parse::<LevelFilter>()? == LevelFilter::DEBUG {
            // Libraries stay at `info`: at `debug`, h2 alone logs every frame.
            filter.insert(0, "copse=debug");
            filter.push("info");
        } else {
            filter.push(directive);
        }
    }
    let filter = filter.join(",");
    // `sqlx_postgres::options` is disabled, because its warnings quote malformed `.pgpass` lines
    // and unknown URL parameters verbatim.
    let filter = format!("{filter},{RPC_SPAN_TARGET}=error,sqlx_postgres::options=off");
    Ok(EnvFilter::try_new(filter)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelled_level_is_rejected() {
        assert!(parse_filter("WARN,copse_tree=debug").is_ok());
        for invalid_filter in ["warning", "verbose,copse=info", "copse=loud"] {
            assert!(parse_filter(invalid_filter).is_err(), "{invalid_filter:?}");
        }
    }
}
