//! This process's terminal, while a remote command has it.

use std::sync::OnceLock;

use anyhow::Result;
use futures::{Stream, StreamExt};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::SignalStream;

use crate::pb::muster::TerminalSize;

static ORIGINAL: OnceLock<Termios> = OnceLock::new();

/// Passes every key on unread until this is dropped or the process exits. Without a terminal it
/// does nothing.
pub struct RawMode;

impl RawMode {
    pub fn enter() -> Result<Self> {
        if let Ok(mut settings) = tcgetattr(stdin()) {
            ORIGINAL.get_or_init(|| settings.clone());
            // SAFETY: `restore` makes one system call, and cannot panic.
            unsafe { libc::atexit(restore) };
            settings.make_raw();
            tcsetattr(stdin(), OptionalActions::Drain, &settings)?;
        }
        Ok(Self)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

extern "C" fn restore() {
    ORIGINAL.get().map(|settings| tcsetattr(stdin(), OptionalActions::Drain, settings));
}

pub fn size() -> TerminalSize {
    match tcgetwinsize(stdin()).or(tcgetwinsize(stdout())) {
        Ok(size) if size.ws_col > 0 => {
            TerminalSize { rows: size.ws_row.into(), columns: size.ws_col.into() }
        }
        _ => TerminalSize { rows: 24, columns: 80 },
    }
}

pub fn resizes() -> Result<impl Stream<Item = TerminalSize>> {
    Ok(SignalStream::new(signal(SignalKind::window_change())?).map(|()| size()))
}
