//! `muster host`.

use anyhow::Result;

use super::client::{Client, all_pages};
use super::maintenance;
use super::output::{id, note, table, yaml, yes_or_no};
use crate::pb::muster as pb;
use crate::words::count;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List hosts, with what is free of their totals
    List {
        /// Such as 'rack = r1' or 'free.gpu_milli >= 4000'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// Show a host: what is free, held, used and reserved, and its devices
    Get {
        /// The host's name
        host: String,
    },
    /// Let a host take new nodes again
    Enable {
        /// The host's name
        host: String,
    },
    /// Give a host nothing new; what it has stays
    Disable {
        /// The host's name
        host: String,
    },
    /// Disable a host, and move its nodes to others as they fall idle
    Drain {
        /// The host's name
        host: String,
    },
    /// Take a host or one of its devices out, even while it is in use
    Fence {
        /// The host's name
        host: String,
        /// An id that `host get` shows [default: the whole host]
        #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        device: Option<String>,
        /// Why, for the event log and `sinfo -R`
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Clear a host's fences
    Unfence {
        /// The host's name
        host: String,
        /// Only this device's
        #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        device: Option<String>,
    },
    /// List what is fenced, and why
    Fences {
        /// Such as 'creator = keeper'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// Ask the provider again what hosts there are
    Refresh,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (format, mut placement) = (client.global.output, client.placement());
        let name = |host: &str| format!("hosts/{}", host.trim_start_matches("hosts/"));
        let changed = match self {
            Self::List { filter } => {
                let hosts = all_pages(async |page_token| {
                    let request = pb::ListHostsRequest {
                        page_size: 1000,
                        page_token,
                        filter: filter.clone(),
                    };
                    let page = placement.list_hosts(request).await?.into_inner();
                    Ok((page.hosts, page.next_page_token))
                });
                return format.print(
                    &pb::ListHostsResponse { hosts: hosts.await?, ..Default::default() },
                    |list| Ok(show(&list.hosts)),
                );
            }
            Self::Get { host } => {
                return format.print(
                    placement.get_host(pb::GetHostRequest { name: name(&host) }).await?.get_ref(),
                    yaml,
                );
            }
            Self::Fence { host, device, reason } => {
                let request = pb::FenceHostRequest {
                    name: name(&host),
                    device: device.unwrap_or_default(),
                    reason,
                };
                return maintenance::fence(client, request).await;
            }
            Self::Unfence { host, device } => {
                let request = pb::UnfenceHostRequest {
                    name: name(&host),
                    device: device.unwrap_or_default(),
                };
                return maintenance::unfence(client, request).await;
            }
            Self::Fences { filter } => return maintenance::list_fences(client, filter).await,
            Self::Refresh => {
                let answer =
                    placement.refresh_hosts(pb::RefreshHostsRequest {}).await?.into_inner();
                note(format!("The fleet has {}.", count(answer.host_count as usize, "host")));
                return format.print(&answer, |_| Ok(String::new()));
            }
            Self::Drain { host } => {
                client.care().drain_host(pb::DrainHostRequest { name: name(&host) }).await?;
                note(format!(
                    "Its nodes move as they fall idle; `muster placement holds --filter 'host = \"{host}\"'` shows what is left."
                ));
                placement.get_host(pb::GetHostRequest { name: name(&host) }).await?
            }
            Self::Enable { host } => {
                placement.enable_host(pb::EnableHostRequest { name: name(&host) }).await?
            }
            Self::Disable { host } => {
                placement.disable_host(pb::DisableHostRequest { name: name(&host) }).await?
            }
        };
        format.print(changed.get_ref(), |host| Ok(show(std::slice::from_ref(host))))
    }
}

/// Formats thousandths of a CPU or GPU as a decimal number.
pub fn cpus(milli: i64) -> String {
    (milli as f64 / 1000.0).to_string()
}

pub fn size(mib: i64) -> String {
    match mib.abs() {
        0 => "0".into(),
        ..1024 => format!("{mib}MiB"),
        _ => format!("{}GiB", (mib as f64 / 102.4).round() / 10.0),
    }
}

fn show(hosts: &[pb::Host]) -> String {
    let row = |host: &pb::Host| {
        let [free, total] = [host.free, host.total].map(Option::unwrap_or_default);
        let of = |show: fn(i64) -> String, free, total| {
            if total == 0 { String::new() } else { format!("{}/{}", show(free), show(total)) }
        };
        let place =
            [&host.zone, &host.block, &host.rack].into_iter().filter(|part| !part.is_empty());
        [
            id(&host.name).into(),
            place.cloned().collect::<Vec<_>>().join("/"),
            host.pool.clone(),
            match host.closure() {
                pb::host::Closure::Unspecified => yes_or_no(host.enabled),
                closure => super::output::enum_label(closure.as_str_name()),
            },
            host.hold_count.to_string(),
            of(cpus, free.cpu_milli, total.cpu_milli),
            of(size, free.memory_mib, total.memory_mib),
            of(cpus, free.gpu_milli, total.gpu_milli),
            Vec::from_iter(host.tags.iter().filter(|tag| !tag.contains("kubernetes.io/")).cloned())
                .join(","),
        ]
    };
    table(
        [
            "HOST",
            "PLACE",
            "POOL",
            "ENABLED",
            "HOLDS",
            "FREE CPUS",
            "FREE MEMORY",
            "FREE GPUS",
            "TAGS",
        ],
        hosts.iter().map(row),
    )
}
