//! `muster doctor`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::global::Global;
use super::output::{self, Format};
use crate::cluster::{ClusterName, Profile};
use crate::config::{Config, ProviderKind};
use crate::provider::local::doctor::{Finding, Verdict, examine};
use crate::slurm::{Layout, check_syntax_here};

pub fn run(global: &Global, config_file: Option<&Path>) -> Result<ExitCode> {
    let config = Config::load(config_file).and_then(|config| config.webhooks().map(|_| config));
    let mut findings = Vec::new();
    if !config.as_ref().is_ok_and(|config| config.provider == ProviderKind::Kubernetes) {
        let data_dir = global.data_dir()?;
        data_dir.create()?;
        findings = examine(data_dir.path());
    }
    if let Some(file) = config_file {
        let profiles = config.as_ref().map(check_profiles).unwrap_or_default();
        let verdict = match config {
            Ok(_) => Verdict::Fine(format!("{} is valid", file.display())),
            Err(error) => {
                Verdict::Broken { problem: error.message, fix: "correct the file".into() }
            }
        };
        findings.push(Finding { subject: "config", verdict });
        findings.extend(profiles);
    }
    let text = match global.output {
        Format::Text => findings.iter().map(line).collect(),
        Format::Json => {
            let entry = |finding| {
                let (status, message, fix) = parts(finding);
                json!({"subject": finding.subject, "status": status, "message": message, "fix": fix})
            };
            format!("{:#}\n", json!({"checks": findings.iter().map(entry).collect::<Vec<_>>()}))
        }
    };
    output::write(text.as_bytes());
    let broken = findings.iter().any(|finding| matches!(finding.verdict, Verdict::Broken { .. }));
    Ok(if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Has this machine's Slurm read the settings of each profile that would run on it.
fn check_profiles(config: &Config) -> Vec<Finding> {
    let (cluster, profiles) = (ClusterName::new("any", "any", "any"), config.catalog().profiles);
    let check = |(name, profile): (&String, &Profile)| {
        let is_hosts = config.provider == ProviderKind::Local && profile.image.is_none();
        let conf = Layout::sample_of(profile).candidate_conf(&cluster);
        let verdict = match is_hosts.then(|| check_syntax_here(&conf)).flatten() {
            Some(Ok(())) => Verdict::Fine(format!(
                "Slurm reads the settings of `{name}`; an operation checks what depends on its cluster"
            )),
            Some(Err(error)) => Verdict::Broken {
                problem: format!("`{name}`: {error}"),
                fix: "correct the setting that Slurm names".into(),
            },
            None => Verdict::Fine(format!("`{name}` is checked by each cluster's own Slurm")),
        };
        Finding { subject: "profile", verdict }
    };
    profiles.iter().filter(|(_, profile)| profile.has_settings()).map(check).collect()
}

fn parts(finding: &Finding) -> (&str, &str, Option<&str>) {
    match &finding.verdict {
        Verdict::Fine(message) => ("ok", message, None),
        Verdict::Limited { problem, fix } => ("limited", problem, Some(fix)),
        Verdict::Broken { problem, fix } => ("broken", problem, Some(fix)),
    }
}

fn line(finding: &Finding) -> String {
    let (status, message, fix) = parts(finding);
    let fix = fix.map(|fix| format!("{:20}fix: {fix}\n", "")).unwrap_or_default();
    format!("{status:8}{:12}{message}\n{fix}", finding.subject)
}
