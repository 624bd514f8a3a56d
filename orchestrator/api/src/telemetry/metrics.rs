//! `/metrics`. Responses are counted as they pass, and the fleet is read at each scrape.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use drover_fleet::{ModelUsage, Usage};
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Models and providers can make names up, and each name would stay in memory for good.
const MAX_NAMES: usize = 256;

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<u64, AtomicU64>>;
type Times = Family<Labels, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    models: Names,
    tools: Names,
    first_token: Times,
    /// Over all models: how many, and their sum.
    first_tokens: Mutex<(u64, Duration)>,
    duration: Times,
    responses: Counters,
    prompt_tokens: Counters,
    cached_tokens: Counters,
    completion_tokens: Counters,
    nudges: Counters,
    resumes: Counters,
    tool_calls: Counters,
    refusals: Counters,
}

#[derive(Default)]
struct Names(Mutex<HashSet<String>>);

impl Metrics {
    pub fn first_token(&self, model: &str, waited: Duration) {
        self.first_token.get_or_create(&self.model(model)).observe(waited.as_secs_f64());
        let mut totals = self.first_tokens.lock();
        *totals = (totals.0 + 1, totals.1 + waited);
    }

    pub fn first_tokens(&self) -> (u64, Duration) {
        *self.first_tokens.lock()
    }

    pub fn response(&self, model: &str, outcome: &str, usage: drover_chat::Usage, took: Duration) {
        let mut labels = self.model(model);
        if !model.is_empty() {
            self.duration.get_or_create(&labels).observe(took.as_secs_f64());
            self.prompt_tokens.get_or_create(&labels).inc_by(usage.prompt_tokens.into());
            self.cached_tokens.get_or_create(&labels).inc_by(usage.cached_tokens.into());
            self.completion_tokens.get_or_create(&labels).inc_by(usage.completion_tokens.into());
        }
        labels.push(("outcome", outcome.into()));
        self.responses.get_or_create(&labels).inc();
    }

    pub fn nudge(&self, model: &str) {
        self.nudges.get_or_create(&self.model(model)).inc();
    }

    pub fn resume(&self, model: &str) {
        self.resumes.get_or_create(&self.model(model)).inc();
    }

    pub fn tool_call(&self, tool: &str, outcome: &str) {
        self.tool_calls
            .get_or_create(&vec![("tool", self.tools.label(tool)), ("outcome", outcome.into())])
            .inc();
    }

    pub fn refusal(&self, reason: &str) {
        self.refusals.get_or_create(&vec![("reason", reason.into())]).inc();
    }

    pub fn encode(&self, fleet: &Usage) -> String {
        let mut registry = Registry::default();
        add_for_routers(&mut registry, fleet);
        let own = registry.sub_registry_with_prefix("drover");
        own.register(
            "time_to_first_token_seconds",
            "From a request to its first output",
            self.first_token.clone(),
        );
        own.register("response_duration_seconds", "From a request to its end", self.duration.clone());
        for (name, help, counters) in [
            ("responses", "Responses, by how they ended", &self.responses),
            ("prompt_tokens", "Prompt tokens of finished responses", &self.prompt_tokens),
            ("cached_tokens", "Prompt tokens that came from a cache", &self.cached_tokens),
            ("completion_tokens", "Output tokens of finished responses", &self.completion_tokens),
            ("nudges", "Turns that announced a call, made none, and were prompted again", &self.nudges),
            ("resumes", "Answers that went on with a new worker", &self.resumes),
            ("tool_calls", "Calls that the server ran, or handed to the client", &self.tool_calls),
            ("refusals", "Requests that were not admitted", &self.refusals),
        ] {
            own.register(name, help, counters.clone());
        }
        add_fleet(own, fleet);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }

    fn model(&self, name: &str) -> Labels {
        vec![("model", self.models.label(name))]
    }
}

/// A router picks a machine and reads one sample of each, so these have no labels.
fn add_for_routers(registry: &mut Registry, fleet: &Usage) {
    let sum = |read: fn(&ModelUsage) -> u64| fleet.values().map(read).sum::<u64>() as f64;
    let fullness = |model: &ModelUsage| model.cache_held as f64 / model.cache_size.max(1) as f64;
    for (name, help, value) in [
        ("vllm:num_requests_waiting", "Turns that wait", sum(|model| model.waiting.into())),
        ("vllm:num_requests_running", "Turns that workers compute", sum(|model| model.running.into())),
        (
            "vllm:kv_cache_usage_perc",
            "The share of the fullest model's cache that running turns hold, from 0 to 1",
            fleet.values().map(fullness).fold(0.0, f64::max),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}

/// A name, its help, and how to read it.
type Series = (&'static str, &'static str, fn(&ModelUsage) -> u64);

fn register_each<M: Default>(
    registry: &mut Registry,
    fleet: &Usage,
    series: &[Series],
    set: fn(&M, u64) -> u64,
) where
    Family<Labels, M>: Metric,
{
    for (name, help, read) in series {
        let family = Family::<Labels, M>::default();
        for (model, usage) in fleet {
            set(&family.get_or_create(&vec![("model", model.clone())]), read(usage));
        }
        registry.register(*name, *help, family);
    }
}

fn add_fleet(registry: &mut Registry, fleet: &Usage) {
    let counters: [Series; 4] = [
        ("worker_loads", "Workers that have loaded", |model| model.totals.loads),
        ("worker_deaths", "Workers that died or hung", |model| model.totals.deaths),
        ("speculation_guessed_tokens", "Draft tokens", |model| model.totals.draft_tokens),
        ("speculation_accepted_tokens", "Draft tokens that were accepted", |model| {
            model.totals.accepted_tokens
        }),
    ];
    register_each(registry, fleet, &counters, |counter: &Counter, value| counter.inc_by(value));
    let gauges: [Series; 5] = [
        ("workers", "Loaded workers", |model| model.workers.into()),
        ("turns_waiting", "Turns that wait", |model| model.waiting.into()),
        ("turns_running", "Turns that workers compute", |model| model.running.into()),
        ("cache_held_tokens", "Tokens that running turns hold in the cache", |model| model.cache_held),
        ("cache_size_tokens", "Tokens that the cache can hold", |model| model.cache_size),
    ];
    register_each(registry, fleet, &gauges, Gauge::<u64, AtomicU64>::set);
    let memory = Gauges::default();
    for (name, model) in fleet {
        for (device, bytes) in &model.memory {
            memory.get_or_create(&vec![("model", name.clone()), ("device", device.clone())]).set(*bytes);
        }
    }
    registry.register("device_memory_bytes", "What a model's workers take of a device", memory);
}

impl Names {
    fn label(&self, name: &str) -> String {
        let mut known = self.0.lock();
        if !known.contains(name)
            && known.len() < MAX_NAMES
            && name.len() <= drover_chat::limits::MAX_NAME_BYTES
        {
            known.insert(name.to_owned());
        }
        known.get(name).map_or("other", String::as_str).to_owned()
    }
}

impl Default for Metrics {
    fn default() -> Self {
        // From 10 ms to 11 minutes.
        let times = || Times::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 17)));
        Self {
            models: Names::default(),
            tools: Names::default(),
            first_token: times(),
            first_tokens: Mutex::default(),
            duration: times(),
            responses: Counters::default(),
            prompt_tokens: Counters::default(),
            cached_tokens: Counters::default(),
            completion_tokens: Counters::default(),
            nudges: Counters::default(),
            resumes: Counters::default(),
            tool_calls: Counters::default(),
            refusals: Counters::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn made_up_names_are_bounded_and_stay_text() {
        let metrics = Metrics::default();
        metrics.tool_call("a\"b\nc", "error");
        (0..2 * MAX_NAMES).for_each(|number| metrics.tool_call(&number.to_string(), "error"));
        let text = metrics.encode(&Usage::new());
        assert_eq!(
            text.lines().filter(|line| line.starts_with("drover_tool_calls_total")).count(),
            MAX_NAMES + 1
        );
        assert!(text.contains(r#"{tool="a\"b\nc",outcome="error"} 1"#), "{text}");
        assert!(text.contains(r#"{tool="other",outcome="error"} 257"#));
    }
}
