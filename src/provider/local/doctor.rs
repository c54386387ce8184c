//! The checks of `muster doctor`: whether this machine can run nodes, and how to fix it if not.

use std::path::Path;

use super::buckets::{FUSE, MOUNTER};
use super::cgroups::Cgroups;
use super::helper::HelperCommand;
use super::identity::{Identity, user_name};
use super::network::{TUN, UPLINK_PROGRAM};
use super::programs::{find_program, missing_daemons, why_unusable};
use crate::cluster::SlurmRelease;
use crate::words::count;

pub struct Finding {
    pub subject: &'static str,
    pub verdict: Verdict,
}

pub enum Verdict {
    Fine(String),
    /// Clusters work, but without some feature.
    Limited {
        problem: String,
        fix: String,
    },
    Broken {
        problem: String,
        fix: String,
    },
}

/// The sysctls that can deny ordinary users a user namespace, each with the value that denies it
/// and one that allows it. The first is Ubuntu's, since 24.04.
const USER_NAMESPACE_LIMITS: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
];

/// Runs every check. `data_dir` must exist.
pub fn examine(data_dir: &Path) -> Vec<Finding> {
    let identity = Identity::detect();
    let findings = [
        ("programs", programs()),
        ("namespaces", namespaces(data_dir, identity)),
        ("users", users(identity)),
        ("host", host()),
        ("cgroups", cgroups()),
        ("outbound", optional("connect out", UPLINK_PROGRAM, TUN)),
        ("buckets", optional("mount S3 buckets", MOUNTER, FUSE)),
        ("accounting", accounting()),
    ];
    findings.into_iter().map(|(subject, verdict)| Finding { subject, verdict }).collect()
}

fn programs() -> Verdict {
    let is_there = |program: &str| find_program(program).is_some();
    let (absent, can_fetch) = (missing_daemons(is_there), is_there("gpgv") || is_there("sqv"));
    if !absent.is_empty() && !can_fetch {
        let problem = "Slurm is not installed, and fetching it needs `gpgv` or `sqv`".into();
        return Verdict::Broken { problem, fix: install("gpgv") };
    }
    if let Some((problem, fix)) = missing(&[("ssh", "openssh-client")]) {
        return Verdict::Limited { problem: format!("`muster ssh` cannot work; {problem}"), fix };
    }
    Verdict::Fine(match absent.first() {
        None => "Slurm, MUNGE and OpenSSH are installed".into(),
        Some((program, _)) => format!(
            "{program} is not installed, so clusters fetch Slurm {}",
            SlurmRelease::NEWEST.name
        ),
    })
}

fn accounting() -> Verdict {
    if !super::images::has_slurm("/".as_ref()) {
        return Verdict::Fine("a fetched Slurm brings slurmdbd and MariaDB".into());
    }
    match missing(&[("slurmdbd", "slurmdbd"), ("mariadbd", "mariadb-server-core")]) {
        Some((problem, fix)) => Verdict::Limited {
            problem: format!("only clusters with `--slurm` can have `sacct`; {problem}"),
            fix,
        },
        None => Verdict::Fine("slurmdbd and MariaDB are installed".into()),
    }
}

/// The problem and its fix, if any of the programs is not there.
fn missing(wanted: &[(&str, &str)]) -> Option<(String, String)> {
    let absent = wanted.iter().copied().filter(|(program, _)| find_program(program).is_none());
    let (programs, packages): (Vec<_>, Vec<_>) = absent.unzip();
    (!programs.is_empty())
        .then(|| (format!("missing: {}", programs.join(", ")), install(&packages.join(" "))))
}

fn namespaces(data_dir: &Path, identity: Identity) -> Verdict {
    let folder = data_dir.join(format!("probe-{}", std::process::id()));
    let outcome = super::paths::make_private(&folder)
        .and_then(|()| HelperCommand::Probe { folder: folder.clone(), identity }.run());
    if std::fs::remove_dir_all(&folder).is_err() {
        let _ = HelperCommand::Remove { path: folder, identity }.run();
    }
    let Err(error) = outcome else {
        return Verdict::Fine("a bridge, a veth pair and an overlay were made".into());
    };
    let problem = error.message.lines().next().unwrap_or_default().to_owned();
    let setting = |name: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()
    };
    match limit_in_force(setting).filter(|_| identity != Identity::Root) {
        Some((name, fix)) => {
            Verdict::Broken { problem: format!("{problem}; {name} forbids it"), fix }
        }
        None => Verdict::Broken {
            problem,
            fix: "use Linux 5.12 or later, a data folder on a local disk (MUSTER_DATA_DIR), and \
                  in a container, --privileged"
                .into(),
        },
    }
}

/// The setting that forbids user namespaces, and the command that lifts it.
fn limit_in_force(setting: impl Fn(&str) -> Option<String>) -> Option<(&'static str, String)> {
    let in_force = |(name, forbids, _): &(&str, &str, &str)| {
        setting(name).is_some_and(|now| now.trim() == *forbids)
    };
    let (name, _, allows) = USER_NAMESPACE_LIMITS.into_iter().find(in_force)?;
    Some((name, format!("sudo sysctl -w {name}={allows}")))
}

fn users(identity: Identity) -> Verdict {
    if identity != Identity::Single {
        return Verdict::Fine("clusters can have many users".into());
    }
    let fix = if find_program("newuidmap").is_none() {
        install("uidmap")
    } else {
        let range = "10000000-10065535";
        format!("sudo usermod --add-subuids {range} --add-subgids {range} {}", user_name())
    };
    Verdict::Limited { problem: "without subordinate uids, `admin` is the only user".into(), fix }
}

fn host() -> Verdict {
    let traits = super::host::detect(Default::default()).traits;
    let models: std::collections::BTreeSet<_> =
        traits.devices.iter().map(|gpu| format!(" {}", gpu.model)).collect();
    let gpus = count(traits.devices.len(), "NVIDIA GPU") + if models.is_empty() { "" } else { ":" };
    Verdict::Fine(format!(
        "{}, {} MiB and {gpus}{}",
        count(traits.cpus as usize, "CPU"),
        traits.memory_mib,
        String::from_iter(models)
    ))
}

fn cgroups() -> Verdict {
    match Cgroups::detect() {
Ok(found) if found.is_unified() => Verdict::Fine("a strict host holds nodes and jobs to their CPUs and memory, and nodes to their GPUs (version 2)".into()),
Ok(_) => Verdict::Fine("a strict host holds nodes and jobs to their CPUs, memory and GPUs (version 1)".into()),
Err(why) => Verdict::Limited {
problem: format!("a strict host cannot limit memory or jobs, and only pins nodes to their CPUs: {why}"),
fix: "run the server as root, where /sys/fs/cgroup is writable; a rehearsal needs none of this".into(),
},
}
}

/// Checks an optional feature that needs a program and a device. The device must be named after its
/// kernel module.
fn optional(ability: &str, program: &str, device: &str) -> Verdict {
    let Some(why) = why_unusable(program, device) else {
        return Verdict::Fine(format!("nodes can {ability}"));
    };
    let module = device.rsplit('/').next().unwrap_or_default();
    let fix = match find_program(program) {
        None => install(program),
        Some(_) => format!("sudo modprobe {module}; sudo chmod 666 {device}"),
    };
    Verdict::Limited { problem: format!("nodes cannot {ability}: {why}"), fix }
}

fn install(packages: &str) -> String {
    format!("sudo apt-get install --no-install-recommends {packages}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntus_limit_is_named_with_its_fix() {
        let ubuntu = |restrict: &'static str| {
            move |name: &str| {
                Some(if name.contains("apparmor") { restrict } else { "1\n" }.to_owned())
            }
        };
        let (_, fix) = limit_in_force(ubuntu("1\n")).unwrap();
        assert_eq!(fix, "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0");
        assert_eq!(limit_in_force(ubuntu("0\n")), None);
    }
}
