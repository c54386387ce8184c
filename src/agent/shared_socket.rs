//! Gives the agent a descriptor for the socket on which a daemon listens.
//!
//! `pidfd_getfd` would fetch one, but container runtimes forbid that call. So the agent intercepts the
//! daemon's `bind` as `seccomp_unotify(2)` describes, and hands it a socket that the agent keeps too.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, Weak};
use std::thread::Builder;

use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

/// The socket, or why the agent lacks it. It is `None` until the daemon binds.
type Slot = Mutex<Option<io::Result<Socket>>>;

/// The agent's descriptor for a daemon's listening socket. The port stays open until this is dropped.
#[derive(Clone)]
pub struct SharedSocket {
    pub port: u16,
    slot: Arc<Slot>,
}

impl SharedSocket {
    /// Runs `spawn` under a seccomp filter, and shares the socket that is then bound to the TCP `port`.
    /// If the kernel refuses the filter, `spawn` runs without it, and [`Self::with`] gives the error.
    pub fn intercept<T: Send>(
        port: u16,
        spawn: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<(Self, T)> {
        let shared = Self { port, slot: Arc::default() };
        let slot = Arc::downgrade(&shared.slot);
        let (sender, notifier) = std::sync::mpsc::channel();
        // This thread starts first, or it would inherit the filter and block on its own `bind`.
        Builder::new().spawn(move || notifier.recv().map(|it| answer_binds(&it, port, &slot)))?;
        let filtered = move || {
            match install_filter() {
                Ok(notifier) => sender.send(notifier).map_err(io::Error::other)?,
                Err(error) => *shared.slot.lock().unwrap() = Some(Err(error)),
            }
            Ok((shared, spawn()?))
        };
        // A filter cannot be removed, so it goes on a thread that ends at once.
        std::thread::scope(|scope| {
            let outcome = Builder::new().spawn_scoped(scope, filtered)?.join();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs `change` on the socket, unless the daemon has yet to bind one.
    pub fn with(&self, change: impl FnOnce(&Socket) -> io::Result<()>) -> io::Result<()> {
        match &*self.slot.lock().unwrap() {
            Some(Ok(socket)) => change(socket),
            Some(Err(error)) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        }
    }
}

/// Makes each `bind` of this thread and its children wait for an answer on the returned descriptor.
fn install_filter() -> io::Result<OwnedFd> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut instructions = [
        instruction(
            BPF_LD | BPF_W | BPF_ABS,
            std::mem::offset_of!(libc::seccomp_data, nr) as u32,
            0,
        ),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_bind as u32, 1),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program =
        libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    // The filter guards nothing, so it need not slow the daemon with mitigations of speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // The kernel wants this before an unprivileged filter. It turns setuid off for the daemon's children.
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` outlives the call, which returns a descriptor that nothing else owns.
    unsafe {
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

/// Returns when the last process under the filter has ended.
fn answer_binds(notifier: &OwnedFd, port: u16, slot: &Weak<Slot>) {
    loop {
        let mut waiting = [PollFd::new(notifier, PollFlags::IN)];
        // A signal fails the call or reports `ERR`, and the next turn then waits again.
        let _ = poll(&mut waiting, None);
        if waiting[0].revents().contains(PollFlags::IN) {
            // An answer fails if its process was interrupted or has ended, and then nobody awaits it.
            let _ = answer_bind(notifier, port, slot);
        } else if waiting[0].revents().contains(PollFlags::HUP) {
            return;
        }
    }
}

fn answer_bind(notifier: &OwnedFd, port: u16, slot: &Weak<Slot>) -> io::Result<()> {
    // SAFETY: the structure holds only integers, and the kernel wants them zeroed.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request takes a `seccomp_notif`.
    unsafe { ioctl(notifier, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
    let is_bound = slot.upgrade().is_some_and(|slot| {
        let mut slot = slot.lock().unwrap();
        match address_in(&call) {
            Ok(Some(address)) if address.port() == port => {
                // A daemon that has closed its socket could not bind again while the agent has it open.
                *slot = None;
                return slot.insert(hand_over(notifier, &call, address)).is_ok();
            }
            Err(error) if slot.is_none() => *slot = Some(Err(error)),
            _ => {}
        }
        false
    });
    // If the agent has not bound a socket, the kernel runs the daemon's own call.
    let flags = if is_bound { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
    // SAFETY: this request takes a `seccomp_notif_resp`.
    unsafe { ioctl(notifier, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) }
}

/// Binds a new socket, and puts it in the place of the one that the daemon meant to bind.
fn hand_over(
    notifier: &OwnedFd,
    call: &libc::seccomp_notif,
    address: SocketAddr,
) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    let mut replacement = libc::seccomp_notif_addfd {
        id: call.id,
        flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
        srcfd: socket.as_raw_fd() as u32,
        newfd: call.data.args[0] as u32,
        newfd_flags: libc::O_CLOEXEC as u32,
    };
    // SAFETY: this request takes a `seccomp_notif_addfd`.
    unsafe { ioctl(notifier, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut replacement) }?;
    Ok(socket)
}

/// Reads the argument of `bind` from the caller's memory, if it is an IP address.
fn address_in(call: &libc::seccomp_notif) -> io::Result<Option<SocketAddr>> {
    let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
    let length = bytes.len().min(call.data.args[2] as usize);
    let memory = File::open(format!("/proc/{}/mem", call.pid))?;
    memory.read_exact_at(&mut bytes[..length], call.data.args[1])?;
    let port = u16::from_be_bytes([bytes[2], bytes[3]]);
    Ok(match u16::from_ne_bytes([bytes[0], bytes[1]]).into() {
        libc::AF_INET => bytes[4..].first_chunk::<4>().map(|ip| (*ip, port).into()),
        libc::AF_INET6 => bytes[8..].first_chunk::<16>().map(|ip| (*ip, port).into()),
        _ => None,
    })
}

/// # Safety
///
/// `request` must take a pointer to a `T`.
unsafe fn ioctl<T>(notifier: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
    // SAFETY: the caller vouches for the type.
    match unsafe { libc::ioctl(notifier.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

#[cfg(test)]
pub mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    /// Keeps other tests off a free port, on which a listener can still bind.
    pub fn reserve_port() -> (Socket, SocketAddr) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        (socket, address)
    }

    #[test]
    fn the_socket_of_the_named_port_is_shared_and_no_other() {
        let (_reserved, address) = reserve_port();
        let bind = || Ok((TcpListener::bind(address)?, TcpListener::bind("127.0.0.1:0")?));
        let (shared, (named, other)) = SharedSocket::intercept(address.port(), bind).unwrap();

        shared.with(|socket| socket.set_ttl_v4(7)).unwrap();
        assert_eq!((named.local_addr().unwrap(), named.ttl().unwrap()), (address, 7));
        assert_ne!(other.ttl().unwrap(), 7);
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(named.accept().unwrap().1, client.local_addr().unwrap());
    }

    #[test]
    fn a_daemon_learns_that_its_port_is_taken() {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap();
        let bind = || Ok(TcpListener::bind(address));
        let (shared, bound) = SharedSocket::intercept(address.port(), bind).unwrap();
        assert_eq!(bound.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        assert_eq!(shared.with(|_| Ok(())).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    /// The kernel lets one supervisor answer a process's calls, and a container runtime may be it.
    #[test]
    fn a_daemon_starts_where_the_filter_is_refused() {
        let ((_reserved, address), (_other, supervised)) = (reserve_port(), reserve_port());
        let start = || SharedSocket::intercept(address.port(), || TcpListener::bind(address));
        let (_, (shared, listener)) = SharedSocket::intercept(supervised.port(), start).unwrap();
        assert_eq!(listener.local_addr().unwrap(), address);
        assert_eq!(shared.with(|_| Ok(())).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
    }
}
