//! A pseudo-terminal for a command.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::pb::muster::TerminalSize;

/// The most that is read after the command has ended, since what it left behind may write for ever.
const MAX_LAST_BYTES: usize = 256 << 10;

/// The agent's side of the terminal.
pub struct Terminal(OwnedFd);

impl Terminal {
    /// Makes a terminal that `owner` may open, and has the command start a session on it.
    pub fn attach(
        command: &mut Command,
        size: TerminalSize,
        owner: Option<u32>,
    ) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags)?;
        unlockpt(&ours)?;
        let theirs = ioctl_tiocgptpeer(&ours, flags)?;
        std::os::unix::fs::fchown(&theirs, owner, None)?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        let start_session = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure makes only system calls.
        unsafe { command.pre_exec(start_session) };
        let terminal = Self(ours);
        terminal.resize(size);
        Ok(terminal)
    }

    pub fn resize(&self, size: TerminalSize) {
        let [ws_row, ws_col] =
            [size.rows, size.columns].map(|it| it.try_into().unwrap_or(u16::MAX));
        let _ = tcsetwinsize(&self.0, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
    }

    /// Another descriptor for reading the command's output or writing its input. It never blocks.
    pub fn handle(&self) -> io::Result<OwnedFd> {
        self.0.try_clone()
    }
}

/// Reads what a terminal still holds. Unlike a pipe, it cannot say beforehand how much that is.
pub fn last_output(terminal: impl std::os::fd::AsFd) -> Vec<u8> {
    let (mut all, mut chunk) = (Vec::new(), [0; 4096]);
    while all.len() < MAX_LAST_BYTES
        && let Ok(bytes @ 1..) = rustix::io::read(&terminal, &mut chunk)
    {
        all.extend(&chunk[..bytes]);
    }
    all
}
