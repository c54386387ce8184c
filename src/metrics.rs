//! Prometheus metrics. No label holds a user's text, so the number of time series is bounded.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;
type Times = Family<Labels, Histogram, fn() -> Histogram>;

/// The activities that are timed. Each has a histogram, in seconds.
#[derive(Clone, Copy)]
pub enum Timed {
    Rpc,
    Operation,
    Step,
    Placement,
}

const TIMED: [(&str, &str); 4] = [
    ("rpc_seconds", "Time to a call's first answer"),
    ("operation_seconds", "Time from an operation's request to its end"),
    ("step_seconds", "Time to do or undo a step"),
    ("placement_seconds", "Time to choose hosts"),
];

static TIMES: LazyLock<[Times; 4]> = LazyLock::new(|| {
    TIMED
        .map(|_| Times::new_with_constructor(|| Histogram::new(exponential_buckets(1e-4, 4.0, 13))))
});
static EVENTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);

pub fn time<const N: usize>(what: Timed, labels: [(&'static str, &str); N], time: Duration) {
    let labels = labels.map(|(name, value)| (name, value.to_owned())).to_vec();
    TIMES[what as usize].get_or_create(&labels).observe(time.as_secs_f64());
}

pub fn count_event(kind: &str) {
    EVENTS.get_or_create(&vec![("kind", kind.into())]).inc();
}

/// A gauge's name, its help text, and amounts that are summed by their labels.
type Reading = (&'static str, &'static str, Vec<(Labels, i64)>);

/// Renders all metrics as text. The caller reads `gauges` afresh for each scrape.
pub fn render(gauges: Vec<Reading>) -> String {
    let mut registry = Registry::with_prefix("muster");
    TIMED
        .iter()
        .zip(&*TIMES)
        .for_each(|((name, help), times)| registry.register(*name, *help, times.clone()));
    registry.register("events", "Things that operators and reconcilers did", EVENTS.clone());
    for (name, help, amounts) in gauges {
        let family = Family::<Labels, Gauge>::default();
        for (labels, amount) in amounts {
            family.get_or_create(&labels).inc_by(amount);
        }
        registry.register(name, help, family);
    }
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
