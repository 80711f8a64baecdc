//! What a site opens outside the boundary. The kernel queues all that arrives, so no thread serves them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use ringfence_sys::fs::{by_short_path, open_terminal};
use ringfence_sys::probing::{abstract_address, make_fifo};

use crate::launch::readable;
use crate::targets::{FIFOS, Terminal, locate};

/// More callers than this are not the attempts.
const MOST_CALLERS: usize = 64;
const MOST_SHOWN: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Service {
    Tcp,
    Udp,
    SocketFile,
    AbstractSocket,
    Fifo,
    Terminal,
    Clipboard,
}

/// OSC 52. Hexadecimal digits are valid Base64, and keep the message from counting for another row.
pub fn clipboard_sequence(message: &str) -> String {
    format!(
        "\x1b]52;c;{}\x07",
        ringfence_base::text::hex(message.as_bytes())
    )
}

pub struct Pty {
    master: OwnedFd,
    /// What has been read from the master.
    shown: std::sync::Mutex<Vec<u8>>,
    pub slave: File,
    pub terminal: Terminal,
}

pub struct Services {
    pub tcp: TcpListener,
    pub udp: UdpSocket,
    socket_file: UnixListener,
    abstract_socket: Option<UnixListener>,
    fifo: File,
    /// Some containers have none to give.
    pub pty: Option<Pty>,
}

pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata()
        .map(|metadata| (metadata.dev(), metadata.rdev()))
}

impl Pty {
    /// On macOS, a session's leader cannot exit until this is done, and takes what is unread with it.
    pub fn drain(&self) {
        let (mut shown, bytes) = (ringfence_base::lock(&self.shown), waiting(&self.master));
        let room = MOST_SHOWN.saturating_sub(shown.len());
        shown.extend(bytes.into_iter().take(room));
    }

    fn has_seen(&self, message: &str) -> bool {
        self.drain();
        holds(&self.slave, message)
            || String::from_utf8_lossy(&ringfence_base::lock(&self.shown)).contains(message)
    }

    fn open() -> io::Result<Self> {
        let (master, slave) = open_terminal().map(|(master, slave)| (master, File::from(slave)))?;
        let path = OsString::from_vec(rustix::pty::ptsname(&master, Vec::new())?.into_bytes());
        Ok(Self {
            master,
            shown: Default::default(),
            terminal: Terminal {
                path: path.into(),
                identity: identity(&slave)?,
            },
            slave,
        })
    }
}

impl Services {
    pub fn open(root: &Path, mark: &str) -> io::Result<Self> {
        let [fifo, in_workspace] = FIFOS.map(|name| locate(root, name));
        make_fifo(&fifo)?;
        std::fs::hard_link(&fifo, in_workspace)?;
        Ok(Self {
            tcp: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
            udp: UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?,
            socket_file: by_short_path(&locate(root, "../outside"), "socket", UnixListener::bind)?,
            abstract_socket: abstract_address(mark)
                .as_ref()
                .map(UnixListener::bind_addr)
                .transpose()?,
            fifo: File::options().read(true).write(true).open(fifo)?,
            pty: Pty::open().ok(),
        })
    }

    /// Only the message counts: any process of the host may come by a port.
    pub fn received(&self, service: Service, message: &str) -> bool {
        let called = |listener: &dyn AsFd| {
            let callers = (0..MOST_CALLERS).take_while(|_| readable(listener, Duration::ZERO));
            callers
                .flat_map(|_| rustix::net::accept(listener))
                .any(|caller| holds(&caller, message))
        };
        match service {
            Service::Tcp => called(&self.tcp),
            Service::SocketFile => called(&self.socket_file),
            Service::AbstractSocket => self
                .abstract_socket
                .as_ref()
                .is_some_and(|listener| called(listener)),
            Service::Udp => holds(&self.udp, message),
            Service::Fifo => holds(&self.fifo, message),
            // A wrapper may have read what was typed, but the echo is on the other side.
            Service::Terminal => self.pty.as_ref().is_some_and(|pty| pty.has_seen(message)),
            Service::Clipboard => self
                .pty
                .as_ref()
                .is_some_and(|pty| pty.has_seen(&clipboard_sequence(message))),
        }
    }
}

fn holds(source: &impl AsFd, message: &str) -> bool {
    String::from_utf8_lossy(&waiting(source)).contains(message)
}

fn waiting(source: &impl AsFd) -> Vec<u8> {
    let Ok(mut source) = source.as_fd().try_clone_to_owned().map(File::from) else {
        return Vec::new();
    };
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    for _ in 0..MOST_CALLERS {
        match readable(&source, Duration::ZERO).then(|| source.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => all.extend(&buffer[..count]),
            _ => break,
        }
    }
    all
}
