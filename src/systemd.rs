//! Running processes in systemd's scopes, and what becomes of them when their user logs out.

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::geteuid;

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// One of systemd's programs, aimed at the system's manager for root and at the user's otherwise.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    if !geteuid().is_root() {
        // `su` and system services set no runtime folder, though the user may have one.
        command.arg("--user").env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid().as_raw()));
    }
    command
}

/// A command that runs its further arguments in a new scope, whose name begins with `name`.
pub fn scope(name: &str, properties: &[&str]) -> Command {
    let mut command = command("systemd-run");
    // The scope of an earlier process of this name may not be gone yet.
    let unit = format!("--unit=muster-{name}-{}", &crate::ids::random()[..8]);
    command.args(["--scope", "--quiet", "--collect", "--slice=muster", &unit]);
    command.args(properties.iter().map(|property| format!("--property={property}")));
    command.args(["--property=TasksMax=infinity", "--"]);
    command
}

/// The cgroup controllers that systemd delegates to a scope, or why no scope can be made.
pub fn delegated_controllers() -> Result<String, String> {
    if !is_running() {
        return Err("systemd is not running".into());
    }
    let print = "cd /sys/fs/cgroup && cat .$(sed -n s/^0:://p /proc/self/cgroup)/cgroup.controllers || true";
    let mut probe = scope("probe", &["Delegate=yes"]);
    match probe.args(["/bin/sh", "-c", print]).stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(output) => {
            Err(format!("systemd-run fails: {}", String::from_utf8_lossy(&output.stderr).trim()))
        }
        Err(error) => Err(format!("cannot run systemd-run: {error}")),
    }
}

pub fn stop(unit: &str) {
    let _ = command("systemctl").args(["stop", unit]).stdin(Stdio::null()).output();
}

/// Whether systemd would end this process's children when their user logs out. It does so on
/// desktops, and wherever logind has `KillUserProcesses`.
pub fn ends_children_at_logout() -> bool {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let kills_sessions = || {
        let login1 =
            ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
        let mut busctl = Command::new("busctl");
        let answer = busctl.arg("get-property").args(login1).arg("KillUserProcesses").output();
        answer.is_ok_and(|answer| answer.stdout.starts_with(b"b true"))
    };
    is_running()
        && (groups.contains("/user@") || (groups.contains("/session-") && kills_sessions()))
}

/// Whether a scope that this user makes lasts beyond their last session.
pub fn keeps_scopes_after_logout() -> bool {
    let mut loginctl = Command::new("loginctl");
    loginctl.args(["show-user", "--property=Linger", &geteuid().as_raw().to_string()]);
    geteuid().is_root() || loginctl.output().is_ok_and(|it| it.stdout.starts_with(b"Linger=yes"))
}
