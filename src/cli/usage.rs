//! `muster usage`.

use anyhow::{Result, ensure};
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};

use super::client::Client;
use super::output::{self, Format, id, local_time, note, note_unreachable, table};
use crate::pb::muster::get_usage_request::Grouping;
use crate::pb::muster::{GetUsageRequest, usage::Row};
use crate::pb::timestamp;

#[derive(clap::Args)]
pub struct Usage {
    /// A date in UTC such as 2026-11-01, an RFC 3339 time, or an age such as 7d [default: 30 days before the end]
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<DateTime<Utc>>,
    /// The end, in the same forms [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<DateTime<Utc>>,
    /// What to sum by
    #[arg(long, value_enum, default_value = "project")]
    by: By,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Project,
    Cluster,
    User,
}

fn time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let text = text.trim();
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    let age = || {
        Utc::now().checked_sub_signed(
            chrono::Duration::from_std(humantime::parse_duration(text).ok()?).ok()?,
        )
    };
    let time = text.parse().ok().or_else(date).or_else(age);
    time.ok_or("expected a date such as 2026-11-01, a time such as 2026-11-01T08:00:00Z, or an age such as 7d")
}

impl Usage {
    pub async fn run(self, client: &Client) -> Result<()> {
        ensure!(!self.csv || client.global.output == Format::Text, "--csv cannot go with -o json");
        let group_by = match self.by {
            By::Project => Grouping::Project,
            By::Cluster => Grouping::Cluster,
            By::User => Grouping::User,
        };
        let request = GetUsageRequest {
            parent: client.global.project_scope(),
            start_time: self.since.map(timestamp),
            end_time: self.until.map(timestamp),
            group_by: group_by.into(),
        };
        let usage = client.fleet().get_usage(request).await?.into_inner();
        note_unreachable(&usage.unreachable);
        if self.csv {
            output::write(&csv(&usage.rows)?);
            return Ok(());
        }
        client.global.output.print(&usage, |usage| {
            note(format!(
                "Hours from {} to {}:",
                local_time(usage.start_time),
                local_time(usage.end_time)
            ));
            let rows = usage.rows.iter().map(|row| cells(row, 2));
            Ok(match self.by {
                By::Project => table(
                    ["PROJECT", "GPU HELD", "GPU USED", "CPU HELD", "CPU USED"],
                    rows.map(|[project, _, _, a, b, c, d]| [project, a, b, c, d]),
                ),
                By::Cluster => table(
                    ["PROJECT", "CLUSTER", "GPU HELD", "GPU USED", "CPU HELD", "CPU USED"],
                    rows.map(|[project, cluster, _, a, b, c, d]| [project, cluster, a, b, c, d]),
                ),
                By::User => table(
                    ["PROJECT", "USER", "GPU USED", "CPU USED"],
                    rows.map(|[project, _, user, _, gpus, _, cpus]| [project, user, gpus, cpus]),
                ),
            })
        })
    }
}

fn cells(row: &Row, decimals: usize) -> [String; 7] {
    let hours = [row.held_gpu_hours, row.used_gpu_hours, row.held_cpu_hours, row.used_cpu_hours];
    let [held_gpus, used_gpus, held_cpus, used_cpus] =
        hours.map(|hours| format!("{hours:.decimals$}"));
    [
        row.project.clone(),
        id(&row.cluster).into(),
        row.user.clone(),
        held_gpus,
        used_gpus,
        held_cpus,
        used_cpus,
    ]
}

fn csv(rows: &[Row]) -> Result<Vec<u8>> {
    // A spreadsheet takes text that begins with anything else for a formula, or may.
    let as_text = |cell: String| match cell.starts_with(|c: char| !c.is_alphanumeric() && c != '_')
    {
        true => format!("'{cell}"),
        false => cell,
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "project",
        "cluster",
        "user",
        "held_gpu_hours",
        "used_gpu_hours",
        "held_cpu_hours",
        "used_cpu_hours",
    ])?;
    rows.iter().try_for_each(|row| writer.write_record(cells(row, 6).map(as_text)))?;
    Ok(writer.into_inner()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_becomes_a_formula() {
        let row = |user: &str| Row {
            project: "p".into(),
            user: user.into(),
            used_cpu_hours: 1.5,
            ..Row::default()
        };
        let text = String::from_utf8(csv(&["=A1,\"x\"", "@x", "ann"].map(row)).unwrap()).unwrap();
        let users = text
            .lines()
            .skip(1)
            .map(|line| line.trim_end_matches(",0.000000,0.000000,0.000000,1.500000"));
        assert_eq!(Vec::from_iter(users), ["p,,\"'=A1,\"\"x\"\"\"", "p,,'@x", "p,,ann"]);
    }
}
