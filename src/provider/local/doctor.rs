//! The checks of `muster doctor`: whether this machine can run nodes, and how to fix it if not.

use std::path::Path;

use super::buckets::{FUSE, MOUNTER};
use super::distribution::{Distribution, allow_in_apparmor, set_sysctl};
use super::helper::HelperCommand;
use super::identity::{Identity, user_name};
use super::images::{has_slurm, is_installed};
use super::network::{TUN, UPLINK_PROGRAM};
use super::programs::{find_program, why_unusable};
use crate::cluster::SlurmRelease;
use crate::provider::cgroup_namespace::is_unified;
use crate::systemd;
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
        ("cgroups", cgroups(identity)),
        ("outbound", optional("connect out", UPLINK_PROGRAM, TUN)),
        ("buckets", optional("mount S3 buckets", MOUNTER, FUSE)),
        ("accounting", accounting()),
    ];
    findings.into_iter().map(|(subject, verdict)| Finding { subject, verdict }).collect()
}

fn programs() -> Verdict {
    let (has_slurm, newest) = (has_slurm("/".as_ref()), SlurmRelease::NEWEST.name);
    if !has_slurm && find_program("gpgv").or_else(|| find_program("sqv")).is_none() {
        let problem = "Slurm is not installed, and fetching it needs `gpgv` or `sqv`".into();
        return Verdict::Broken { problem, fix: install("gpgv") };
    }
    if find_program("ssh").is_none() {
        let problem = "`muster ssh` cannot work: ssh is not installed".into();
        return Verdict::Limited { problem, fix: install("openssh-client") };
    }
    Verdict::Fine(match has_slurm {
        true => "Slurm, MUNGE and OpenSSH are installed".into(),
        false => {
            format!("Slurm, MUNGE and sshd are not all in /usr, so clusters fetch Slurm {newest}")
        }
    })
}

fn accounting() -> Verdict {
    if !has_slurm("/".as_ref()) {
        return Verdict::Fine("a fetched Slurm brings slurmdbd and MariaDB".into());
    }
    match ["slurmdbd", "mariadbd"].into_iter().find(|it| !is_installed("/".as_ref(), it)) {
        // Installing them would start the host's own daemons too.
        Some(program) => Verdict::Limited {
            problem: format!(
                "clusters on this machine's Slurm have no `sacct`: {program} is not installed"
            ),
            fix: format!(
                "give `muster up` a release to fetch, such as --slurm {}",
                SlurmRelease::NEWEST.name
            ),
        },
        None => Verdict::Fine("slurmdbd and MariaDB are installed".into()),
    }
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
        None if Distribution::detect().is_wsl => Verdict::Broken {
            problem,
            fix: "use WSL 2 (`wsl --set-version NAME 2`, then `wsl --update`), and a data folder outside /mnt".into(),
        },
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
    let program = std::env::current_exe().ok().filter(|_| name.contains("apparmor"));
    Some((name, program.map_or_else(|| set_sysctl(name, allows), |it| allow_in_apparmor(&it))))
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

fn cgroups(identity: Identity) -> Verdict {
    let Err(why) = super::cgroups::check(identity) else {
        let version = if is_unified() { 2 } else { 1 };
        return Verdict::Fine(format!("jobs can be held to their memory (version {version})"));
    };
    let fix = match identity {
        Identity::Root => "make /sys/fs/cgroup writable, as --privileged does in a container",
        Identity::Single => "get subordinate uids, as above",
        _ if !is_unified() && Distribution::detect().is_wsl => {
            "run `wsl --update` in Windows, or run the server as root"
        }
        _ if !is_unified() => {
            "boot with systemd.unified_cgroup_hierarchy=1, or run the server as root"
        }
        _ if !systemd::is_running() && Distribution::detect().is_wsl => {
            "printf '[boot]\\nsystemd=true\\n' | sudo tee -a /etc/wsl.conf, and then `wsl --shutdown` in Windows"
        }
        _ if !systemd::is_running() => "run the server as root",
        _ if why.contains("controller") => {
            "sudo mkdir -p /etc/systemd/system/user@.service.d && printf '[Service]\\nDelegate=cpu cpuset memory pids\\n' | sudo tee /etc/systemd/system/user@.service.d/muster.conf, and then reboot"
        }
        _ => {
            "sudo loginctl enable-linger $USER; on Debian and Ubuntu, also install dbus-user-session"
        }
    };
    let problem =
        format!("`--enforce` is refused, and a strict host only pins nodes to their CPUs: {why}");
    Verdict::Limited { problem, fix: fix.into() }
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

fn install(package: &str) -> String {
    Distribution::detect().install(package)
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
        assert!(fix.contains("{ userns, }") && fix.contains("sudo apparmor_parser -r"), "{fix}");
        assert_eq!(limit_in_force(ubuntu("0\n")), None);
    }
}
