//! Lets the command's own sockets work and keeps it from the host's.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use ringfence_base::text::escaped;
use ringfence_policy::denials::{Operation, Remedy};
use ringfence_policy::{Access, Kind};
use ringfence_sys::seccomp::AddFd;
use ringfence_sys::{libc, net};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use super::address::{Address, MAX_PATH, file_address, is_local};
use crate::linux::gate::calls::At;
use crate::linux::gate::decide::Action;
use crate::linux::gate::denials::OtherRefusal;
use crate::linux::gate::net::listeners::{abstract_listeners, all_listeners};
use crate::linux::gate::resolve::{DIRECTORY, LastComponent, Stat, Target, open_plain};
use crate::linux::gate::{DONE, Reply, Request, Result, Stop, descriptor_path, lock};
use crate::linux::plan::abi;

/// How many sockets can be between `socket` and `connect` at once, where they cannot be borrowed.
const MAX_UNCONNECTED: usize = 512;
const PRUNE_LISTENERS_AT: usize = 65536;

struct SocketCopy {
    inode: u64,
    socket: OwnedFd,
    bound: bool,
}

#[derive(Default)]
pub struct Sockets {
    /// The inodes of the sockets on which the command has listened.
    listening: Mutex<HashSet<u64>>,
    /// Where descriptors cannot be borrowed, the gate makes each socket and keeps a copy until it is
    /// connected. A copy of an unconnected socket has no effect that the command could see.
    copies: Mutex<VecDeque<SocketCopy>>,
}

/// Splits the `type` of a `socket` call into the type, the flags for the gate's own socket, and whether the caller
/// wants `SOCK_CLOEXEC`.
fn split_type(kind: i32) -> (SocketType, SocketFlags, bool) {
    let flags = kind & (libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
    let ours = SocketFlags::from_bits_retain(flags as u32) | SocketFlags::CLOEXEC;
    (
        SocketType::from_raw((kind & !flags) as u32),
        ours,
        flags & libc::SOCK_CLOEXEC != 0,
    )
}

impl Request<'_> {
    pub fn socket(&self, family: i32, kind: i32, protocol: u32) -> Result<Reply> {
        let config = self.gate.config;
        let (kind, flags, close_on_exec) = split_type(kind);
        let confined =
            config.confines_to_loopback && matches!(family, libc::AF_INET | libc::AF_INET6);
        // A datagram socket can name a receiver in memory on every send, where the filter cannot check it.
        if confined
            && (kind != SocketType::STREAM || ![0, libc::IPPROTO_TCP as u32].contains(&protocol))
        {
            let (rule, remedy) = match self.gate.launcher.proxy {
                Some(_) => ("only TCP", None),
                None => ("network off", Some(Remedy::Net)),
            };
            return Err(self.refuse_other(OtherRefusal {
                operation: Operation::Open,
                what: "a UDP socket (for DNS, perhaps)".into(),
                rule,
                remedy,
                is_routine: true,
                errno: Errno::ACCESS,
            }));
        }
        if config.checks_socket_files
            && family == libc::AF_UNIX
            && ![SocketType::STREAM, SocketType::SEQPACKET].contains(&kind)
        {
            return Err(self.refuse_other(OtherRefusal {
                operation: Operation::Open,
                what: "a Unix datagram socket".into(),
                rule: "the host's sockets",
                remedy: None,
                is_routine: true,
                errno: Errno::ACCESS,
            }));
        }
        let protocol = protocol.try_into().ok().map(Protocol::from_raw);
        let socket = rustix::net::socket_with(
            AddressFamily::from_raw(family as u16),
            kind,
            flags,
            protocol,
        )?;
        if confined {
            net::tie_to_loopback(&socket)?;
        }
        if config.creates_sockets {
            let copy = SocketCopy {
                inode: Stat::of(&socket)?.inode.number,
                socket: rustix::io::fcntl_dupfd_cloexec(&socket, 0)?,
                bound: false,
            };
            let mut copies = lock(&self.gate.sockets.copies);
            copies.push_front(copy);
            copies.truncate(MAX_UNCONNECTED);
        }
        Ok(Reply::Descriptor {
            fd: socket,
            close_on_exec,
            executable: false,
        })
    }

    /// Answers a request for a datagram pair with a `SOCK_SEQPACKET` pair, which keeps message boundaries but cannot
    /// send to another address.
    pub fn socket_pair(&self, kind: i32, out: u64) -> Result<Reply> {
        let (_, flags, close_on_exec) = split_type(kind);
        let (first, second) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        let give = |fd: OwnedFd| {
            self.gate.listener.add_fd(
                self.call.id,
                fd.as_fd(),
                AddFd {
                    close_on_exec,
                    ..AddFd::default()
                },
            )
        };
        let numbers = [give(first)?.to_ne_bytes(), give(second)?.to_ne_bytes()].concat();
        ringfence_sys::process::write_memory(self.call.thread, out, &numbers)?;
        Ok(DONE)
    }

    fn inode_of(&self, fd: i32) -> Result<u64> {
        // Any negative number is a bad descriptor here, and must not be taken for `AT_FDCWD`.
        Ok(Stat::of(self.descriptor(fd.max(-1))?)?.inode.number)
    }

    /// The caller's socket. If the gate no longer keeps it, it is in use already: the answer is `otherwise`.
    pub fn socket_of(&self, fd: i32, otherwise: Errno) -> Result<OwnedFd> {
        if let Some(socket) = self.borrow_fd(fd)? {
            return Ok(socket);
        }
        let inode = self.inode_of(fd)?;
        let copies = lock(&self.gate.sockets.copies);
        let copy = copies
            .iter()
            .find(|copy| copy.inode == inode)
            .ok_or(otherwise)?;
        Ok(rustix::io::fcntl_dupfd_cloexec(&copy.socket, 0)?)
    }

    pub fn drop_socket_copy(&self, fd: i32) -> Result<()> {
        if self.gate.config.creates_sockets {
            let inode = self.inode_of(fd)?;
            lock(&self.gate.sockets.copies).retain(|copy| copy.inode != inode);
        }
        Ok(())
    }

    pub fn listen(&self, fd: i32) -> Result<Reply> {
        let mut listening = lock(&self.gate.sockets.listening);
        if listening.len() >= PRUNE_LISTENERS_AT {
            *listening = all_listeners()
                .filter(|inode| listening.contains(inode))
                .collect();
        }
        listening.insert(self.inode_of(fd)?);
        self.drop_socket_copy(fd)?;
        Ok(Reply::Continue)
    }

    pub fn bind(&self, fd: i32, address: &[u8]) -> Result<Reply> {
        if self.gate.config.creates_sockets {
            // Our copy of a socket that was bound and closed, to find a free port, would keep the port.
            let inode = self.inode_of(fd)?;
            let mut copies = lock(&self.gate.sockets.copies);
            copies.retain(|copy| copy.inode == inode || !copy.bound);
            for copy in copies.iter_mut() {
                copy.bound = copy.inode == inode;
            }
        }
        match Address::parse(address)? {
            Address::File(path) => self.with_tree_lock(|| self.bind_file(fd, path)),
            _ if !self.gate.config.confines_to_loopback => Ok(Reply::Continue),
            // Binding to a link-local address would untie the socket from the loopback device.
            Address::Internet(address) if !is_local(address) => Err(Errno::ADDRNOTAVAIL.into()),
            _ => {
                net::bind(self.socket_of(fd, Errno::INVAL)?, address)?;
                Ok(DONE)
            }
        }
    }

    fn bind_file(&self, fd: i32, path: &[u8]) -> Result<Reply> {
        let target = match self.resolve_new_name(&At::from_cwd(path), false) {
            Err(Stop::Fail(Errno::EXIST)) => return Err(Errno::ADDRINUSE.into()),
            resolved => resolved?,
        };
        let permit = self.decide_without_content(Action::Create(FileType::Socket), &target)?;
        if self.is_ungated(&target) {
            return Ok(Reply::Continue);
        }
        // There is no `bindat`. Under the exclusive lock, the gate can change directory and resolve the name again.
        self.require_exclusive_lock()?;
        self.adopt_umask()?;
        let socket = self.socket_of(fd, Errno::INVAL)?;
        let whole = target.path.as_os_str().as_bytes();
        let entry = target.entry();
        // Programs read the name back and pass it on, so keep it unless a link could mean something else here.
        let name = if target.links.is_empty()
            && self
                .enter_callers_directory(path, &target)
                .is_ok_and(|same| same)
        {
            path
        } else if whole.len() <= MAX_PATH {
            whole
        } else {
            rustix::process::fchdir(&target.fd)?;
            entry.as_bytes()
        };
        net::bind(socket, &file_address(name))?;
        self.gate.owned.add(target.open_handle()?);
        self.note_created(permit, &target);
        Ok(DONE)
    }

    /// Enters the caller's directory, which another of its threads may have changed by now, and says
    /// whether `path` still leads to `target` from there.
    fn enter_callers_directory(&self, path: &[u8], target: &Target) -> Result<bool, Errno> {
        rustix::process::fchdir(self.descriptor(libc::AT_FDCWD)?)?;
        let parent = &path[..path
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |slash| slash + 1)];
        let dir = open_plain(rustix::fs::CWD, [parent, b"."].concat(), DIRECTORY, 0)?;
        Ok(Stat::of(dir)?.inode == Stat::of(&target.fd)?.inode)
    }

    pub fn connect(&self, fd: i32, address: &[u8]) -> Result<Reply> {
        let config = self.gate.config;
        let mut file = None;
        match Address::parse(address)? {
            Address::File(path) => file = Some(self.with_tree_lock(|| self.reachable_file(path))?),
            Address::Abstract(name) if config.shares_host_network => {
                self.check_abstract_name(name)?
            }
            Address::Internet(to) if !self.gate.policy.shares_network() => {
                if let Some(reply) = self.connect_internet(fd, to)? {
                    return Ok(reply);
                }
            }
            _ => {}
        }
        if !config.confines_to_loopback && !config.checks_socket_files {
            // The kernel refuses what it must, whatever address the caller's memory holds by now.
            self.drop_socket_copy(fd)?;
            return Ok(Reply::Continue);
        }
        // Connect to the very file that was checked.
        let address = match &file {
            Some(file) => file_address(descriptor_path(file).as_bytes()),
            None => address.to_vec(),
        };
        let socket = self.socket_of(fd, Errno::ISCONN)?;
        let result = self.interruptibly(|| net::connect(&socket, &address));
        if matches!(result, Ok(()) | Err(Errno::INPROGRESS)) {
            self.drop_socket_copy(fd)?;
        }
        result?;
        Ok(DONE)
    }

    pub fn are_own_listeners(&self, listeners: &[u64]) -> bool {
        listeners
            .iter()
            .all(|inode| lock(&self.gate.sockets.listening).contains(inode))
    }

    /// Abstract names belong to the network namespace, so in the host's they can lead to the host's servers.
    fn check_abstract_name(&self, name: &[u8]) -> Result<()> {
        let listeners = abstract_listeners(name);
        if listeners.is_empty() {
            // It may be a datagram socket, which does not listen. Only Landlock's scope can judge those.
            if self.gate.landlock_abi >= abi::SCOPES {
                return Ok(());
            }
            return Err(Errno::CONNREFUSED.into());
        }
        if self.are_own_listeners(&listeners) {
            return Ok(());
        }
        Err(self.refuse_other(OtherRefusal {
            operation: Operation::Connect,
            what: escaped(OsStr::from_bytes(&[b"@", &name[1..]].concat())),
            rule: "the host's sockets",
            remedy: None,
            is_routine: false,
            errno: Errno::CONNREFUSED,
        }))
    }

    /// The socket file at `path`, if the command may connect to it.
    fn reachable_file(&self, path: &[u8]) -> Result<OwnedFd> {
        let target = self.resolve(&At::from_cwd(path), LastComponent::Follow)?;
        let file = target.open_handle()?;
        let found = Stat::of(&file)?;
        let kind = self.gate.policy.rules.region(&target.path).kind;
        let is_ours = self.gate.owned.has(found.inode)
            || (kind == Kind::Private && !self.gate.config.emulates_namespaces);
        let rule = self.gate.policy.rules.verdict(&target.path);
        let is_open = self.gate.policy.all_sockets.is_some()
            && rule.access != Access::Deny
            && kind != Kind::Private;
        match found.kind {
            FileType::Socket if is_ours || is_open || kind == Kind::Socket => Ok(file),
            FileType::Socket => Err(self.refuse_endpoint(
                Operation::Connect,
                "the host's sockets",
                &target.path,
                Remedy::AllowSocket,
            )),
            _ => Err(Errno::CONNREFUSED.into()),
        }
    }
}
