//! `muster doctor`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::global::Global;
use super::output::{self, Format};
use crate::config::{Config, ProviderKind};
use crate::provider::local::doctor::{Finding, Verdict, examine};

pub fn run(global: &Global, config_file: Option<&Path>) -> Result<ExitCode> {
    let config = Config::load(config_file);
    let mut findings = Vec::new();
    if !config.as_ref().is_ok_and(|config| config.provider == ProviderKind::Kubernetes) {
        let data_dir = global.data_dir()?;
        data_dir.create()?;
        findings = examine(data_dir.path());
    }
    if let Some(file) = config_file {
        let verdict = match config {
            Ok(_) => Verdict::Fine(format!("{} is valid", file.display())),
            Err(error) => {
                Verdict::Broken { problem: error.message, fix: "correct the file".into() }
            }
        };
        findings.push(Finding { subject: "config", verdict });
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
