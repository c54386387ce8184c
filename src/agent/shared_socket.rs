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

use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

type Slot = Mutex<Option<Socket>>;

/// The agent's share in a daemon's socket. The port stays open until this is dropped.
#[derive(Clone)]
pub struct SharedSocket {
    pub port: u16,
    slot: Arc<Slot>,
}

impl SharedSocket {
    /// Runs `spawn`, and shares the socket that it or its children bind to the TCP `port`. Where the
    /// kernel refuses that, `spawn` runs all the same, and the first result says why.
    pub fn intercept<T: Send>(
        port: u16,
        spawn: impl FnOnce() -> T + Send,
    ) -> (io::Result<Self>, T) {
        let shared = Self { port, slot: Arc::default() };
        let slot = Arc::downgrade(&shared.slot);
        let (sender, notifier) = std::sync::mpsc::channel();
        // A thread cannot shed its filter, and passes it on to the threads that it starts.
        std::thread::spawn(move || notifier.recv().map(|it| answer_binds(&it, port, &slot)));
        std::thread::scope(|scope| {
            let filtered = scope.spawn(move || {
                let installed = install_filter().map(|notifier| drop(sender.send(notifier)));
                (installed.map(|()| shared), spawn())
            });
            filtered.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs `change` on the socket. Fails if the daemon has not bound it.
    pub fn with(&self, change: impl FnOnce(&Socket) -> io::Result<()>) -> io::Result<()> {
        change(self.slot.lock().unwrap().as_ref().ok_or(io::ErrorKind::NotConnected)?)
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
        if poll(&mut waiting, None).is_ok() && !waiting[0].revents().contains(PollFlags::IN) {
            return;
        }
        if !waiting[0].revents().is_empty() {
            // An answer fails if its process was interrupted or has ended, and then nobody awaits it.
            let _ = answer_bind(notifier, port, slot);
        }
    }
}

fn answer_bind(notifier: &OwnedFd, port: u16, slot: &Weak<Slot>) -> io::Result<()> {
    // SAFETY: the structure holds only integers, and the kernel wants them zeroed.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request takes a `seccomp_notif`.
    unsafe { ioctl(notifier, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
    let address = address_in(&call).filter(|address| address.port() == port);
    let is_bound = address.zip(slot.upgrade()).is_some_and(|(address, slot)| {
        let mut slot = slot.lock().unwrap();
        // A daemon that has closed its socket could not bind again while the agent has it open.
        *slot = None;
        *slot = hand_over(notifier, &call, address).ok();
        slot.is_some()
    });
    // The kernel runs any other call itself, and so gives the daemon its own errors.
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
fn address_in(call: &libc::seccomp_notif) -> Option<SocketAddr> {
    let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
    let length = bytes.len().min(call.data.args[2] as usize);
    let memory = File::open(format!("/proc/{}/mem", call.pid)).ok()?;
    memory.read_exact_at(&mut bytes[..length], call.data.args[1]).ok()?;
    let port = u16::from_be_bytes([bytes[2], bytes[3]]);
    match u16::from_ne_bytes([bytes[0], bytes[1]]).into() {
        libc::AF_INET => Some(SocketAddr::from((*bytes[4..].first_chunk::<4>()?, port))),
        libc::AF_INET6 => Some(SocketAddr::from((*bytes[8..].first_chunk::<16>()?, port))),
        _ => None,
    }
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
        let bind =
            || [address, ([127, 0, 0, 1], 0).into()].map(|it| TcpListener::bind(it).unwrap());
        let (shared, [named, other]) = SharedSocket::intercept(address.port(), bind);

        shared.as_ref().unwrap().with(|socket| socket.set_ttl_v4(7)).unwrap();
        assert_eq!((named.local_addr().unwrap(), named.ttl().unwrap()), (address, 7));
        assert_ne!(other.ttl().unwrap(), 7);
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(named.accept().unwrap().1, client.local_addr().unwrap());
    }

    #[test]
    fn a_daemon_learns_that_its_port_is_taken() {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap();
        let (shared, bound) =
            SharedSocket::intercept(address.port(), || TcpListener::bind(address));
        assert_eq!(bound.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        assert!(shared.unwrap().with(|_| Ok(())).is_err());
    }
}
