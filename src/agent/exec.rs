//! Runs a command as a given user, and collects or streams its input and output.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use futures::{Stream, StreamExt};
use rustix::process::{Gid, Signal, Uid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::STREAM_CHUNK_BYTES;
use super::clipping::Clipper;
use super::process::{self, Child, Children};
use super::streams::Streams;
use super::terminal::{self, Terminal};
use crate::error::{IoContext, Kind, Result};
use crate::pb::agent::{Account, Accounts, Command, Outcome, exec_input::Input};
use crate::pb::muster::exec_response::Output;
use crate::words::quoted;

const PIPE_BYTES: usize = 64 << 10;
const MAX_STDOUT_BYTES: usize = 60 << 20;
const MAX_STDERR_BYTES: usize = 2 << 20;

pub struct Running {
    child: Child,
    streams: Streams,
    abort_on_stderr: String,
    clipper: Option<Clipper>,
}

/// Starts the command. `Ok(Err(outcome))` means that the program could not be run; the outcome has
/// the exit code and message that a shell would give.
pub fn start(
    children: &Children,
    accounts: &Accounts,
    request: Command,
) -> Result<Result<Running, Outcome>> {
    let user = accounts.users.iter().find(|user| user.name == request.user);
    if user.is_none() && !request.user.is_empty() {
        return Err(
            Kind::NotFound.because(format!("the node has no user {}", quoted(&request.user)))
        );
    }
    let workdir = match request.workdir.as_str() {
        "" => user
            .map(|user| user.home.as_str())
            .filter(|home| Path::new(home).is_dir())
            .unwrap_or("/"),
        given if Path::new(given).is_dir() => given,
        given => {
            return Err(Kind::NotFound.because(format!("the node has no folder {}", quoted(given))));
        }
    };
    let mut env = user.map(login_environment).unwrap_or_default();
    env.extend(request.env);
    let (mut command, streams) = match request.terminal {
        Some(size) => {
            let mut command = process::ungrouped_command(&request.command, &env)?;
            let streams =
                Streams::on_terminal(&mut command, size, user).doing("make a terminal")?;
            (command, streams)
        }
        None => {
            let mut command = process::command(&request.command, &env)?;
            let streams = Streams::on_pipes(&mut command, user).doing("make a pipe")?;
            (command, streams)
        }
    };
    match user.filter(|user| user.uid != rustix::process::getuid().as_raw()) {
        Some(user) => become_user(&mut command, user, accounts, workdir).doing("use the folder")?,
        None => drop(command.current_dir(workdir)),
    }

    let child = match children.spawn(command) {
        Ok(child) => child,
        Err(error) => {
            let exit_code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            let program = &request.command[0];
            let hint = if program.contains(' ') {
                "hint: no shell reads the command; use `sh -c`\n"
            } else if program.contains('/') && !program.starts_with('/') {
                "hint: a relative path begins in that folder, which `--workdir` changes\n"
            } else {
                ""
            };
            let stderr = format!("cannot run {} in {workdir}: {error}\n{hint}", quoted(program));
            return Ok(Err(Outcome { exit_code, stderr: stderr.into(), ..Outcome::default() }));
        }
    };
    Ok(Ok(Running {
        child,
        streams,
        abort_on_stderr: request.abort_on_stderr,
        clipper: request.clipping.and_then(Clipper::new),
    }))
}

fn login_environment(user: &Account) -> BTreeMap<String, String> {
    let Account { name, home, shell, .. } = user;
    let values = [("HOME", home), ("USER", name), ("LOGNAME", name), ("SHELL", shell)];
    let values = values.into_iter().map(|(key, value)| (key.into(), value.clone()));
    values.chain([("LANG".into(), "C.UTF-8".into())]).collect()
}

fn become_user(
    command: &mut std::process::Command,
    user: &Account,
    accounts: &Accounts,
    workdir: &str,
) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    let member_of = accounts.groups.iter().filter(|group| group.members.contains(&user.name));
    let groups: Vec<Gid> = member_of.map(|group| Gid::from_raw(group.gid)).chain([gid]).collect();
    let workdir = std::ffi::CString::new(workdir)?;
    let switch = move || {
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_gid(gid)?;
        rustix::thread::set_thread_uid(uid)?;
        // `chdir` comes last, so that it is checked against the user's permissions.
        Ok(rustix::process::chdir(workdir.as_c_str())?)
    };
    // SAFETY: the closure makes only system calls, on memory allocated before the fork.
    unsafe { command.pre_exec(switch) };
    Ok(())
}

/// Sends SIGHUP to the command when dropped, which happens if the caller disconnects.
struct HangUp(Child);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.signal(Signal::HUP);
    }
}

impl Running {
    pub async fn collect(self, limit: Duration) -> Outcome {
        let Self {
            child,
            streams: Streams { stdin, stdout, stderr, .. },
            abort_on_stderr,
            mut clipper,
        } = self;
        drop(stdin);
        let _hang_up = HangUp(child.clone());
        let gather_stdout = async {
            let (mut all, mut chunks) =
                (Vec::new(), pin!(chunks(stdout, child.clone(), PIPE_BYTES)));
            while let Some(chunk) = chunks.next().await {
                if all.len() < MAX_STDOUT_BYTES {
                    all.extend(clipper.as_mut().map(|it| it.push(&chunk)).unwrap_or(chunk));
                }
            }
            // Clipped output is cut between fields, where it could pass for whole.
            let is_cut = all.len() >= MAX_STDOUT_BYTES;
            all.extend(
                clipper.map_or(vec![], |it| if is_cut { b"...".into() } else { it.finish() }),
            );
            all
        };
        let gather_stderr = async {
            let (mut all, mut chunks) =
                (Vec::new(), pin!(chunks(stderr, child.clone(), PIPE_BYTES)));
            while let Some(chunk) = chunks.next().await {
                if all.len() < MAX_STDERR_BYTES {
                    all.extend(chunk);
                }
                let text = abort_on_stderr.as_bytes();
                if !text.is_empty() && memchr::memmem::find(&all, text).is_some() {
                    child.signal(Signal::KILL);
                }
            }
            all
        };
        let (stdout, stderr, (exit_code, timed_out)) =
            tokio::join!(gather_stdout, gather_stderr, child.finish_within(limit));
        Outcome { exit_code, timed_out, stdout, stderr }
    }

    /// Streams the command's output, followed by its exit code. Dropping the stream sends SIGHUP.
    pub fn stream(
        self,
        input: impl Stream<Item = Input> + Send + Unpin + 'static,
    ) -> impl Stream<Item = Output> {
        let Self { child, streams: Streams { stdin, stdout, stderr, terminal }, .. } = self;
        tokio::spawn(feed(input, stdin, terminal, child.clone()));
        let hang_up = HangUp(child.clone());
        let stdout = chunks(stdout, child.clone(), STREAM_CHUNK_BYTES).map(Output::Stdout);
        let stderr = chunks(stderr, child, STREAM_CHUNK_BYTES).map(Output::Stderr);
        let exit = async move {
            let hang_up = hang_up;
            Output::ExitCode(hang_up.0.exited().await)
        };
        futures::stream::select(stdout, stderr).chain(futures::stream::once(exit))
    }
}

async fn feed(
    mut input: impl Stream<Item = Input> + Unpin,
    mut stdin: pipe::Sender,
    terminal: Option<Terminal>,
    child: Child,
) {
    const END_OF_FILE: u8 = 4;
    // A short queue lets a signal overtake input that the command is not reading.
    let (queue, mut queued) = mpsc::channel::<Vec<u8>>(4);
    tokio::spawn(async move {
        while let Some(bytes) = queued.recv().await {
            stdin.write_all(&bytes).await?;
        }
        io::Result::Ok(())
    });
    let mut queue = Some(queue);
    while let Some(input) = input.next().await {
        match (input, &queue) {
            (Input::Stdin(bytes), Some(queue)) => drop(queue.send(bytes).await),
            (Input::CloseStdin(_), Some(queue)) if terminal.is_some() => {
                drop(queue.send(vec![END_OF_FILE]).await)
            }
            (Input::CloseStdin(_), _) => queue = None,
            (Input::Resize(size), _) => terminal.iter().for_each(|it| it.resize(size)),
            (Input::Signal(number), _) => {
                Signal::from_named_raw(number).into_iter().for_each(|signal| child.signal(signal));
            }
            _ => {}
        }
    }
}

/// Streams the pipe's data. When the child exits, the stream ends with what the pipe holds then,
/// because a background process may keep the pipe open.
fn chunks(pipe: pipe::Receiver, child: Child, size: usize) -> impl Stream<Item = Vec<u8>> {
    futures::stream::unfold(Some((pipe, child)), move |state| async move {
        let (mut pipe, child) = state?;
        let mut chunk = Vec::with_capacity(size);
        tokio::select! {
            biased;
            _ = child.exited() => {}
            read = pipe.read_buf(&mut chunk) => {
                return read.is_ok_and(|bytes| bytes > 0).then_some((chunk, Some((pipe, child))));
            }
        }
        if rustix::termios::isatty(&pipe) {
            chunk = terminal::last_output(&pipe);
        } else {
            chunk.resize(rustix::io::ioctl_fionread(&pipe).ok()? as usize, 0);
            pipe.read_exact(&mut chunk).await.ok()?;
        }
        (!chunk.is_empty()).then_some((chunk, None))
    })
}
