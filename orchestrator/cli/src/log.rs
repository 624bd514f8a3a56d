//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Other commands print their own notices, so only the service logs unasked.
pub fn start(is_service: bool, format: Format) {
    let level =
        std::env::var("DROVER_LOG").unwrap_or_else(|_| if is_service { "info" } else { "off" }.into());
    // A bare level is for Drover's own crates: libraries log request bodies and headers.
    let filter = if level.contains('=') { level } else { format!("drover={level}") };
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(io::stderr)
        // Reporting a failed write would panic, on the same closed stream.
        .log_internal_errors(false)
        .with_target(false);
    match format {
        Format::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
