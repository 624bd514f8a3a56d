//! Keeps a server's keys out of warnings, logs and results about its failures.

use super::stdio::BASICS;
use crate::McpConfig;

/// Shorter values are settings such as `1` or `debug`, and hiding them would garble the text.
const MIN_BYTES: usize = 6;

/// Longest first, so that no part of one is left behind.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(config: &McpConfig) -> Self {
        let passed =
            config.pass_env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        let variables = config.env.clone().into_iter().chain(passed);
        let variables =
            variables.filter(|(name, value)| !BASICS.contains(&name.as_str()) && !value.starts_with('/'));
        let mut secrets: Vec<_> = variables.map(|(_, value)| value).collect();
        // The token of `Bearer TOKEN` may be echoed alone.
        secrets.extend(
            config.headers.values().filter_map(|value| value.split_whitespace().last()).map(String::from),
        );
        if let Some(url) = config.url.as_ref().and_then(|url| reqwest::Url::parse(url).ok()) {
            secrets.extend([url.password(), url.query()].into_iter().flatten().map(String::from));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
            // Some services put the key in the path.
            secrets.extend(url.path().split('/').filter(|part| part.len() >= 20).map(String::from));
        }
        secrets.retain(|secret| secret.len() >= MIN_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}
