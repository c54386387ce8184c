//! The agent's ends of a command's standard input, output and errors.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;

use tokio::net::unix::pipe::{Receiver, Sender};

use super::terminal::Terminal;
use crate::pb::agent::Account;
use crate::pb::muster::TerminalSize;

pub struct Streams {
    pub stdin: Sender,
    pub stdout: Receiver,
    pub stderr: Receiver,
    pub terminal: Option<Terminal>,
}

impl Streams {
    pub fn on_pipes(command: &mut Command, user: Option<&Account>) -> io::Result<Self> {
        let (stdin_read, stdin) = new_pipe(user)?;
        let (stdout, stdout_write) = new_pipe(user)?;
        let (stderr, stderr_write) = new_pipe(user)?;
        command.stdin(stdin_read).stdout(stdout_write).stderr(stderr_write);
        Ok(Self {
            stdin: Sender::from_owned_fd(stdin)?,
            stdout: Receiver::from_owned_fd(stdout)?,
            stderr: Receiver::from_owned_fd(stderr)?,
            terminal: None,
        })
    }

    /// The command's errors go to the terminal too, so `stderr` is empty.
    pub fn on_terminal(
        command: &mut Command,
        size: TerminalSize,
        user: Option<&Account>,
    ) -> io::Result<Self> {
        let terminal = Terminal::attach(command, size, user.map(|user| user.uid))?;
        Ok(Self {
            stdin: Sender::from_owned_fd_unchecked(terminal.handle()?)?,
            stdout: Receiver::from_owned_fd_unchecked(terminal.handle()?)?,
            stderr: Receiver::from_owned_fd(new_pipe(None)?.0)?,
            terminal: Some(terminal),
        })
    }
}

/// Creates a pipe that `user` owns. Otherwise the command's `> /dev/stdout` would be denied.
fn new_pipe(user: Option<&Account>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    std::os::unix::fs::fchown(&reader, user.map(|user| user.uid), None)?;
    Ok((reader.into(), writer.into()))
}
