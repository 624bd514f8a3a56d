//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use crate::terminal;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Other commands print their own notices, so only the service logs unasked.
pub fn start(is_service: bool, format: Format) {
    let asked = std::env::var("DROVER_LOG").ok().filter(|text| !text.trim().is_empty());
    let filter = asked.and_then(|text| {
        let warn = |_: &_| {
            terminal::warning(format!("ignoring DROVER_LOG={text:?}\nhint: use error, warn, info or debug"))
        };
        EnvFilter::try_new(drover_shared::log_filter(text.trim())).inspect_err(warn).ok()
    });
    let filter = filter.unwrap_or_else(|| EnvFilter::new(if is_service { "drover=info" } else { "off" }));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting a failed write would panic, on the same closed stream.
        .log_internal_errors(false)
        .with_target(false);
    match format {
        Format::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
