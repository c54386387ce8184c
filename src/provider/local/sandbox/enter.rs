//! Detaching this process, and changing its namespaces and ids.

use std::fs::{self, File};
use std::io::{PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Gid, Pid, Uid, WaitOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::error::{IoContext, Kind, Result};
use crate::provider::local::detached_process::DetachedProcess;
use crate::provider::local::helper::{TRY_AGAIN, exit_code};
use crate::provider::local::identity::{IdMap, Identity};

/// The server's own limit is often in the millions, and some of Slurm's programs close every number in turn.
const OPEN_FILES: u64 = 8192;

/// Closes the files and resets the signals that the server's own parent may have left open or
/// ignored. Jobs would inherit them otherwise.
pub fn reset_inherited_state() {
    // SAFETY: nothing in this process has opened a file or set a handler yet.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        for signal in (1..32).filter(|signal| *signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    rustix::process::umask(0o022.into());
    let limit = getrlimit(Resource::Nofile);
    let current = Some(limit.current.map_or(OPEN_FILES, |it| it.min(OPEN_FILES)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

pub fn unshare(flags: UnshareFlags) -> std::io::Result<()> {
    // SAFETY: the only unsafe flag is FILES, which no caller passes.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// The pipe on which a detached process tells its parent that it is ready.
pub struct Readiness(PipeWriter);

impl Readiness {
    pub fn announce(mut self) {
        let _ = self.0.write_all(b"!");
    }

    /// Keeps the pipe open across `exec` and returns its descriptor, so that the next program can
    /// announce readiness.
    pub fn hand_over(self) -> Result<std::os::fd::RawFd> {
        rustix::io::fcntl_setfd(&self.0, rustix::io::FdFlags::empty()).doing("pass on a pipe")?;
        Ok(std::os::fd::IntoRawFd::into_raw_fd(self.0))
    }
}

/// Forks a detached process, and returns only in that child. The parent exits once the child is
/// ready, or with the child's exit code if it dies first.
pub fn detach(process: &DetachedProcess) -> Result<Readiness> {
    let (mut reader, writer) = std::io::pipe().doing("make a pipe")?;
    // SAFETY: this process has one thread, so the child may do anything that it could.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(std::io::Error::last_os_error()).doing("fork");
    }
    let Some(child) = Pid::from_raw(forked) else {
        rustix::process::setsid().doing("start a session")?;
        return Ok(Readiness(writer));
    };
    drop(writer);
    let is_ready = reader.read(&mut [0]).is_ok_and(|bytes| bytes == 1);
    if is_ready {
        // Without a pid file the server could not find the process again, so kill it.
        let recorded = process.record(child).inspect_err(|_| {
            let _ = rustix::process::kill_process(child, rustix::process::Signal::KILL);
        });
        std::process::exit(exit_code(recorded).into());
    }
    let ended = rustix::process::waitpid(Some(child), WaitOptions::empty()).ok().flatten();
    std::process::exit(
        ended.and_then(|(_, status)| status.exit_status()).unwrap_or(TRY_AGAIN.into()),
    );
}

/// Makes a user namespace with the given uid and gid maps.
pub fn user_namespace([uids, gids]: [IdMap; 2], identity: Identity) -> Result<OwnedFd> {
    // Only a process outside can write the maps, so a child waits inside meanwhile.
    let mut waiter = Command::new("cat");
    // SAFETY: the closure makes one system call.
    unsafe { waiter.pre_exec(|| unshare(UnshareFlags::NEWUSER)) };
    let mut waiter = waiter.stdin(Stdio::piped()).spawn().doing("make a user namespace")?;
    let pid = waiter.id();
    let namespace = write_map(pid, "uid", &uids, identity)
        .and_then(|()| write_map(pid, "gid", &gids, identity))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")).doing("open a user namespace"));
    let _ = waiter.wait();
    Ok(namespace?.into())
}

fn write_map(pid: u32, kind: &str, map: &IdMap, identity: Identity) -> Result<()> {
    if let Identity::Subordinate { .. } = identity {
        let program = format!("new{kind}map");
        let mut command = Command::new(&program);
        command.arg(pid.to_string()).args(map.iter().flatten().map(u32::to_string));
        let status = command.status().doing(format!("run {program}"))?;
        return status
            .success()
            .then_some(())
            .ok_or(Kind::Precondition.because(program + " failed"));
    }
    if identity == Identity::Single {
        fs::write(format!("/proc/{pid}/setgroups"), "deny").doing("map ids in a user namespace")?;
    }
    let rows: String =
        map.iter().map(|[inner, outer, n]| format!("{inner} {outer} {n}\n")).collect();
    fs::write(format!("/proc/{pid}/{kind}_map"), rows).doing("map ids in a user namespace")
}

/// Enters a new user namespace like the nodes', with every capability there.
pub fn new_user_namespace(identity: Identity) -> Result<()> {
    let Some(maps) = identity.maps() else { return Ok(()) };
    let namespace = user_namespace(maps, identity)?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
        .doing("enter a user namespace")
}

/// Takes the ids that a node's daemons have.
pub fn become_root(identity: Identity) -> Result<()> {
    if identity == Identity::Single {
        return Ok(());
    }
    rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)
        .and_then(|()| rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
        .doing("become the node's root")
}

pub fn as_nodes_root(identity: Identity) -> Result<()> {
    new_user_namespace(identity).and_then(|()| become_root(identity))
}
