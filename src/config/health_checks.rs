//! A profile's health checks.

use std::collections::BTreeSet;
use std::time::Duration;

use super::schema::HealthCheckSection;
use crate::cluster::health_check::{HealthCheck, Occasion};
use crate::cluster::{Script, names};
use crate::error::Violations;

const MAX_CHECKS: usize = 16;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn check(sections: &[HealthCheckSection], path: &str, violations: &mut Violations) {
    if sections.len() > MAX_CHECKS {
        violations.add(path, format!("has more than {MAX_CHECKS} entries"));
    }
    let mut seen = BTreeSet::new();
    for (index, section) in sections.iter().enumerate() {
        let at = |field: &str| format!("{path}[{index}].{field}");
        violations.check(at("name"), names::check_label(&section.name));
        if !seen.insert(&section.name) {
            violations.add(at("name"), "is listed twice");
        }
        violations.check(at("script"), Script::new(&section.script));
        for (field, period, most, shown) in [
            ("interval", section.interval, 7 * 24 * 3600, "7d"),
            ("timeout", section.timeout, 3600, "1h"),
        ] {
            if period.is_some_and(|period| !(1..=most).contains(&period.0.as_secs())) {
                violations.add(at(field), format!("must be from 1s to {shown}"));
            }
        }
    }
}

impl HealthCheckSection {
    /// Absent if the script is not valid.
    pub(super) fn resolve(&self) -> Option<HealthCheck> {
        Some(HealthCheck {
            name: self.name.clone(),
            script: Script::new(&self.script).ok()?,
            when: self.when.clone().unwrap_or([Occasion::Join, Occasion::Interval].into()),
            interval: self.interval.map_or(DEFAULT_INTERVAL, |period| period.0),
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |period| period.0),
            on_failure: self.on_failure,
            nodesets: self.nodesets.clone(),
        })
    }
}
