//! Connects to the node's sshd, and counts its sessions.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// The port of a node's sshd. It is above 1023, so that sshd can run without root.
pub const SSH_PORT: u16 = 2222;

pub async fn dial_ssh() -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect((std::net::Ipv4Addr::LOCALHOST, SSH_PORT)).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Counts open SSH connections. sshd forks a process for each, titled `sshd: USER ...` or
/// `sshd-session: ...`.
pub fn ssh_sessions() -> u32 {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let titles = entries
        .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
        .filter_map(|process| std::fs::read_to_string(process.path().join("cmdline")).ok());
    titles.filter(|title| title.starts_with("sshd") && !title.contains("[listener]")).count() as u32
}

/// Starts to relay the connections of a bound socket to sshd.
pub fn publish(socket: std::os::fd::OwnedFd) -> std::io::Result<()> {
    rustix::net::listen(&socket, 1024)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    tokio::spawn(relay(TcpListener::from_std(socket.into())?));
    Ok(())
}

async fn relay(listener: TcpListener) {
    loop {
        let Ok((mut outside, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        tokio::spawn(async move {
            outside.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut outside, &mut dial_ssh().await?).await
        });
    }
}
