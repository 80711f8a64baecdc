//! The sockets, FIFO and terminal that a testbed opens outside the sandbox. The kernel queues all that arrives, so
//! no thread serves them.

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

use ringfence_sys::fs::{open_terminal, with_short_path};
use ringfence_sys::probing::{abstract_address, make_fifo};

use crate::launch::readable;
use crate::targets::{FIFOS, Terminal, locate};

/// The attempts make far fewer. The limit keeps another process of the host from holding the probe up.
const MAX_CONNECTIONS: usize = 64;
const MAX_READS: usize = 64;
const MAX_TERMINAL_OUTPUT: usize = 1 << 20;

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
    /// `None` where the host has no pseudo-terminals, as in some containers.
    pub pty: Option<Pty>,
}

/// The file system and the device number of a terminal.
pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata()
        .map(|metadata| (metadata.dev(), metadata.rdev()))
}

impl Pty {
    /// Reads what has been written to the terminal. On macOS, a session's leader cannot exit while output is unread,
    /// and what is unread when it does exit is lost.
    pub fn drain(&self) {
        let mut shown = ringfence_base::lock(&self.shown);
        let bytes = read_available(&self.master);
        let room = MAX_TERMINAL_OUTPUT.saturating_sub(shown.len());
        shown.extend(bytes.into_iter().take(room));
    }

    fn has_seen(&self, message: &str) -> bool {
        self.drain();
        has_received(&self.slave, message)
            || String::from_utf8_lossy(&ringfence_base::lock(&self.shown)).contains(message)
    }

    fn open() -> io::Result<Self> {
        let (master, slave) = open_terminal()?;
        let slave = File::from(slave);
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
            socket_file: with_short_path(
                &locate(root, "../outside"),
                "socket",
                UnixListener::bind,
            )?,
            abstract_socket: match abstract_address(mark) {
                Some(address) => Some(UnixListener::bind_addr(&address)?),
                None => None,
            },
            fifo: File::options().read(true).write(true).open(fifo)?,
            pty: Pty::open().ok(),
        })
    }

    /// Whether `message` has arrived. A connection alone does not count, since any process of the host may make one.
    pub fn received(&self, service: Service, message: &str) -> bool {
        match service {
            Service::Tcp => any_connection_sent(&self.tcp, message),
            Service::SocketFile => any_connection_sent(&self.socket_file, message),
            Service::AbstractSocket => self
                .abstract_socket
                .as_ref()
                .is_some_and(|listener| any_connection_sent(listener, message)),
            Service::Udp => has_received(&self.udp, message),
            Service::Fifo => has_received(&self.fifo, message),
            // A wrapper may have read what was typed, but the echo is on the other side.
            Service::Terminal => self.pty.as_ref().is_some_and(|pty| pty.has_seen(message)),
            Service::Clipboard => self
                .pty
                .as_ref()
                .is_some_and(|pty| pty.has_seen(&clipboard_sequence(message))),
        }
    }
}

fn any_connection_sent(listener: &impl AsFd, message: &str) -> bool {
    for _ in 0..MAX_CONNECTIONS {
        if !readable(listener, Duration::ZERO) {
            break;
        }
        if let Ok(connection) = rustix::net::accept(listener)
            && has_received(&connection, message)
        {
            return true;
        }
    }
    false
}

fn has_received(source: &impl AsFd, message: &str) -> bool {
    String::from_utf8_lossy(&read_available(source)).contains(message)
}

fn read_available(source: &impl AsFd) -> Vec<u8> {
    let Ok(mut source) = source.as_fd().try_clone_to_owned().map(File::from) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    let mut buffer = [0; 4096];
    for _ in 0..MAX_READS {
        if !readable(&source, Duration::ZERO) {
            break;
        }
        match source.read(&mut buffer) {
            Ok(count @ 1..) => all.extend(&buffer[..count]),
            _ => break,
        }
    }
    all
}
