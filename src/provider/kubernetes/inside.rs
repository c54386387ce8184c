//! What this program does inside pods. The agent image may be older or newer than the server, so
//! commands and their fields may only be added, never changed.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::fs::{FileExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use super::container;
use crate::agent::{self, Credentials, Inheritance, Listener};
use crate::cluster::user::ADMIN_UID;
use crate::error::{IoContext, Kind, Result};
use crate::provider::nested_containers::allow_mounting_proc;
use crate::provider::{Writers, s3fs};

/// The first argument that selects this module instead of the command line.
pub const COMMAND: &str = "agent-in-pod";
pub const AGENT_PORT: u16 = 7469;
pub const AGENT_FOLDER: &str = "/run/muster-agent";
pub const AGENT_SPEC_FOLDER: &str = "/run/muster-orders";
pub const AGENT_SPEC_FILE: &str = "orders.json";
/// The file in the agent's folder that is mounted as the node's `/etc/hosts`.
pub const HOSTS: &str = "hosts";
const LOADER: &str = "ld.so";
const PROGRAM: &str = "muster";
/// The subfolder of a volume that nodes see. The file `MADE` beside it records that its owner and
/// mode have been set.
pub const DATA: &str = "data";
const MADE: &str = "made";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PodCommand {
    /// Copies the agent to where the node's container finds it, and makes new volumes' folders.
    Prepare {
        volumes: Vec<(PathBuf, Writers)>,
    },
    Agent {},
    Mount {
        at: PathBuf,
        keys: PathBuf,
        endpoint: String,
        region: String,
        name: String,
    },
    Wipe {
        folder: PathBuf,
    },
}

/// What a node's agent needs in order to start. It reaches the pod in a Secret.
#[derive(Serialize, Deserialize)]
pub struct AgentSpec {
    pub secret: String,
    pub credentials: Credentials,
    pub gpus: u32,
    /// A file to lock before starting. An earlier node of this name still holds the lock if it is
    /// only cut off and not dead.
    pub lock: Option<PathBuf>,
    #[serde(default)]
    pub has_cgroups: bool,
    #[serde(default)]
    pub nests_containers: bool,
    #[serde(default)]
    pub shares_environment: bool,
    /// The variables to keep from jobs. If this is absent, only search paths are shared.
    #[serde(default)]
    pub secret_variables: Option<Vec<String>>,
    /// The capabilities to drop once the node is set up.
    #[serde(default)]
    pub temporary_capabilities: Vec<String>,
}

impl PodCommand {
    /// The command line for a container of the agent image.
    pub fn command(&self) -> Vec<String> {
        vec![PROGRAM.into(), COMMAND.into(), serde_json::json!(self).to_string()]
    }
}

/// The agent's command line. It uses the loader and libraries that were copied with the agent, so
/// that it runs in any node image.
pub fn agent_command() -> Vec<String> {
    let loader = [format!("{AGENT_FOLDER}/{LOADER}"), "--library-path".into(), AGENT_FOLDER.into()];
    let mut command = PodCommand::Agent {}.command();
    command[0] = format!("{AGENT_FOLDER}/{PROGRAM}");
    loader.into_iter().chain(command).collect()
}

pub fn main(task: &str) -> ExitCode {
    let outcome = match serde_json::from_str(task) {
        Ok(PodCommand::Prepare { volumes }) => copy_agent().doing("copy the agent").and_then(|()| {
            volumes.iter().try_for_each(|(top, writers)| make_volume(top, *writers))
        }),
        Ok(PodCommand::Agent {}) => run_agent(),
        Ok(PodCommand::Mount { at, keys, endpoint, region, name }) => mount(&at, &keys, [&endpoint, &region, &name]),
        Ok(PodCommand::Wipe { folder }) => wipe(&folder),
        Err(_) => Err(Kind::Invalid.because("this image's `muster` does not know the server's task; use the image of the server's version")),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn copy_agent() -> std::io::Result<()> {
    let folder = Path::new(AGENT_FOLDER);
    fs::copy("/proc/self/exe", folder.join(PROGRAM))?;
    let maps = fs::read_to_string("/proc/self/maps")?;
    let mapped = maps
        .lines()
        .filter(|line| line.contains(" r-xp "))
        .filter_map(|line| Some(&line[line.find('/')?..]));
    for library in mapped.filter(|path| path.contains(".so")) {
        let name = library.rsplit('/').next().unwrap_or_default();
        fs::copy(library, folder.join(if name.starts_with("ld-") { LOADER } else { name }))?;
    }
    fs::write(folder.join(HOSTS), "")?;
    // Kubernetes makes an `emptyDir` writable by everyone.
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

/// Creates a volume's data folder and sets its owner and mode. Several nodes may do this at once.
fn make_volume(top: &Path, writers: Writers) -> Result<()> {
    let data = top.join(DATA);
    if top.join(MADE).exists() {
        return Ok(());
    }
    let owner = if writers == Writers::Daemons { 0 } else { ADMIN_UID };
    let made = fs::create_dir_all(&data)
        .and_then(|()| match chown(&data, Some(owner), Some(owner)) {
            // Many clouds' classes, and NFS with `root_squash`, let nobody give files away. Users
            // must then make their own homes.
            Err(error) if is_refusal(&error) && writers == Writers::Administrator => {
                set_mode(&data, Writers::Everyone.mode())
            }
            Err(error) if !is_refusal(&error) => Err(error),
            _ => set_mode(&data, writers.mode()),
        })
        .and_then(|()| set_mode(top, 0o700))
        .and_then(|()| fs::write(top.join(MADE), ""));
    made.doing(
        "make the volume's folder; root, or whom NFS takes it for, must be able to write there",
    )
}

/// Some file systems, such as SMB, have one fixed mode.
fn set_mode(path: &Path, mode: u32) -> std::io::Result<()> {
    match fs::set_permissions(path, Permissions::from_mode(mode)) {
        Err(error) if is_refusal(&error) => Ok(()),
        other => other,
    }
}

fn is_refusal(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
}

fn run_agent() -> Result<()> {
    let agent_spec = fs::read(Path::new(AGENT_SPEC_FOLDER).join(AGENT_SPEC_FILE))
        .doing("read the agent's spec")?;
    let mut spec: AgentSpec = serde_json::from_slice(&agent_spec).doing("read the agent's spec")?;
    container::link_gpus(spec.gpus).doing("list the node's GPUs")?;
    if spec.has_cgroups {
        container::take_over_cgroups()
            .doing("give the node cgroups of its own, which `muster-enforce` needs")?;
    }
    if spec.nests_containers {
        allow_mounting_proc("/".as_ref()).doing("mount /proc for containers")?;
    }
    if spec.shares_environment {
        container::share_environment(spec.secret_variables.as_deref(), spec.nests_containers)
            .doing("list the container's variables")?;
    }
    if spec.has_cgroups && container::has_gpus_on_cgroup_v1() {
        // Slurm needs it there to keep a job from other jobs' GPUs.
        spec.temporary_capabilities.retain(|name| name != "SYS_ADMIN");
    }
    agent::set_limits();
    container::drop_capabilities(&spec.temporary_capabilities).doing("drop capabilities")?;
    let AgentSpec { secret, credentials, lock, .. } = spec;
    lock.iter().try_for_each(|path| hold(path)).doing("lock the controller's state")?;
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, AGENT_PORT))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, AGENT_PORT)));
    let listener = Listener::Tls(listener.doing("listen for the server")?, credentials);
    agent::run(Inheritance { listener, published_ssh: None, secret })
}

/// Waits for the file's lock, and ends the node if the lock is later lost. NFS reports that only by
/// failing a write, so a thread keeps writing.
fn hold(path: &Path) -> std::io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.lock()?;
    std::thread::spawn(move || {
        loop {
            match file.write_all_at(b"\n", 0).and_then(|()| file.sync_data()) {
                Err(error)
                    if !matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
                {
                    eprintln!("the lock on the controller's state is lost: {error}");
                    std::process::exit(1);
                }
                _ => std::thread::sleep(std::time::Duration::from_secs(5)),
            }
        }
    });
    Ok(())
}

fn mount(at: &Path, keys: &Path, bucket: [&str; 3]) -> Result<()> {
    // A mounter that was killed may have left a stale mount.
    let _ = rustix::mount::unmount(at, rustix::mount::UnmountFlags::DETACH);
    fs::create_dir_all(at).doing("make the mount point")?;
    let mut mounter = std::process::Command::new(s3fs::PROGRAM);
    Err(mounter.args(s3fs::arguments(at, keys, &std::env::temp_dir(), bucket)).exec())
        .doing(format!("run {}", s3fs::PROGRAM))
}

fn wipe(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.doing(format!("remove {}", folder.display())),
    }
}
