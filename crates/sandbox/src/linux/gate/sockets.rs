//! Lets the command's own sockets work and keeps it from the host's.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use ringfence_base::text::escaped;
use ringfence_policy::{Access, Kind};
use ringfence_sys::seccomp::Giving;
use ringfence_sys::{libc, net};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use super::calls::At;
use super::decide::Act;
use super::listeners::{abstract_listeners, all_listeners};
use super::resolve::{DIRECTORY, Found, Last, Target, open_plain};
use super::{DONE, Reply, Request, Result, Stop, descriptor_path, lock};
use crate::linux::plan::abi;

/// The size of `sun_path`.
const MAX_PATH: usize = 108;
/// How many sockets can be between `socket` and `connect` at once, where they cannot be borrowed.
const MAX_UNCONNECTED: usize = 512;
const PRUNE_LISTENERS_AT: usize = 65536;

enum Address<'a> {
    File(&'a [u8]),
    Abstract(&'a [u8]),
    Internet(SocketAddr),
    Other,
}

impl<'a> Address<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Errno> {
        let Some((&family, rest)) = bytes.split_first_chunk() else {
            return Ok(Self::Other);
        };
        let internet = |host: Option<IpAddr>| {
            let port = rest.first_chunk().map(|&port| u16::from_be_bytes(port));
            host.zip(port)
                .map(|(host, port)| Self::Internet(SocketAddr::new(host.to_canonical(), port)))
                .ok_or(Errno::INVAL)
        };
        match (i32::from(u16::from_ne_bytes(family)), rest) {
            (libc::AF_UNIX, _) if rest.len() > MAX_PATH => Err(Errno::INVAL),
            (libc::AF_UNIX, [0, ..]) => Ok(Self::Abstract(rest)),
            (libc::AF_UNIX, [_, ..]) => Ok(Self::File(
                rest.split(|&byte| byte == 0).next().unwrap_or(rest),
            )),
            (libc::AF_INET, _) => internet(
                rest.get(2..)
                    .and_then(<[u8]>::first_chunk::<4>)
                    .map(|&host| host.into()),
            ),
            (libc::AF_INET6, _) => internet(
                rest.get(6..)
                    .and_then(<[u8]>::first_chunk::<16>)
                    .map(|&host| host.into()),
            ),
            _ => Ok(Self::Other),
        }
    }
}

fn file_address(path: &[u8]) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_ne_bytes(), path].concat()
}

pub(super) fn is_local(address: SocketAddr) -> bool {
    address.ip().is_loopback() || address.ip().is_unspecified()
}

struct Kept {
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
    kept: Mutex<VecDeque<Kept>>,
}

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
    pub(super) fn socket(&self, family: i32, kind: i32, protocol: u32) -> Result<Reply> {
        let duties = self.gate.duties;
        let (kind, flags, close_on_exec) = split_type(kind);
        let confined = duties.loopback && matches!(family, libc::AF_INET | libc::AF_INET6);
        // A datagram names its receiver in memory, on every send.
        if confined
            && (kind != SocketType::STREAM || ![0, libc::IPPROTO_TCP as u32].contains(&protocol))
        {
            return Err(self.refuse_other(
                "open",
                "a UDP socket (for DNS, perhaps)".into(),
                if self.gate.outside.diversion.is_some() {
                    "only TCP"
                } else {
                    "network off"
                },
                self.gate.outside.diversion.is_none().then_some("--net"),
                true,
                Errno::ACCESS,
            ));
        }
        if duties.socket_files
            && family == libc::AF_UNIX
            && ![SocketType::STREAM, SocketType::SEQPACKET].contains(&kind)
        {
            return Err(self.refuse_other(
                "open",
                "a Unix datagram socket".into(),
                "the host's sockets",
                None,
                true,
                Errno::ACCESS,
            ));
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
        if duties.socket_creation {
            let copy = Kept {
                inode: Found::of(&socket)?.inode.number,
                socket: rustix::io::fcntl_dupfd_cloexec(&socket, 0)?,
                bound: false,
            };
            let mut kept = lock(&self.gate.sockets.kept);
            kept.push_front(copy);
            kept.truncate(MAX_UNCONNECTED);
        }
        Ok(Reply::Descriptor {
            fd: socket,
            close_on_exec,
            executable: false,
        })
    }

    /// Stands in for a datagram pair with one that keeps message boundaries but ignores addresses.
    pub(super) fn socket_pair(&self, kind: i32, out: u64) -> Result<Reply> {
        let (_, flags, close_on_exec) = split_type(kind);
        let (first, second) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        let give = |fd: OwnedFd| {
            self.gate.listener.give(
                self.call.id,
                fd.as_fd(),
                Giving {
                    close_on_exec,
                    ..Giving::default()
                },
            )
        };
        let numbers = [give(first)?.to_ne_bytes(), give(second)?.to_ne_bytes()].concat();
        ringfence_sys::process::write_memory(self.call.thread, out, &numbers)?;
        Ok(DONE)
    }

    fn inode_of(&self, fd: i32) -> Result<u64> {
        Ok(Found::of(self.descriptor(fd.max(-1))?)?.inode.number)
    }

    /// The caller's socket. If the gate no longer keeps it, it is in use already: the answer is `otherwise`.
    pub(super) fn socket_of(&self, fd: i32, otherwise: Errno) -> Result<OwnedFd> {
        if let Some(socket) = self.borrow(fd)? {
            return Ok(socket);
        }
        let inode = self.inode_of(fd)?;
        let kept = lock(&self.gate.sockets.kept);
        Ok(rustix::io::fcntl_dupfd_cloexec(
            &kept
                .iter()
                .find(|kept| kept.inode == inode)
                .ok_or(otherwise)?
                .socket,
            0,
        )?)
    }

    pub(super) fn let_go(&self, fd: i32) -> Result<()> {
        if self.gate.duties.socket_creation {
            let inode = self.inode_of(fd)?;
            lock(&self.gate.sockets.kept).retain(|kept| kept.inode != inode);
        }
        Ok(())
    }

    pub(super) fn listen(&self, fd: i32) -> Result<Reply> {
        let mut listening = lock(&self.gate.sockets.listening);
        if listening.len() >= PRUNE_LISTENERS_AT {
            *listening = all_listeners()
                .filter(|inode| listening.contains(inode))
                .collect();
        }
        listening.insert(self.inode_of(fd)?);
        self.let_go(fd).map(|()| Reply::Continue)
    }

    pub(super) fn bind(&self, fd: i32, address: &[u8]) -> Result<Reply> {
        if self.gate.duties.socket_creation {
            // Our copy of a socket that was bound and closed, to find a free port, would keep the port.
            let inode = self.inode_of(fd)?;
            let mut kept = lock(&self.gate.sockets.kept);
            kept.retain(|kept| kept.inode == inode || !kept.bound);
            kept.iter_mut()
                .for_each(|kept| kept.bound = kept.inode == inode);
        }
        match Address::parse(address)? {
            Address::File(path) => self.on_tree(|| self.bind_file(fd, path)),
            _ if !self.gate.duties.loopback => Ok(Reply::Continue),
            // Binding to a link-local address would untie the socket from the loopback device.
            Address::Internet(address) if !is_local(address) => Err(Errno::ADDRNOTAVAIL.into()),
            _ => Ok(net::bind(self.socket_of(fd, Errno::INVAL)?, address).map(|()| DONE)?),
        }
    }

    fn bind_file(&self, fd: i32, path: &[u8]) -> Result<Reply> {
        let target = self.vacancy(
            &At {
                dir: libc::AT_FDCWD,
                path: path.into(),
            },
            false,
        );
        let target = target.map_err(|stop| {
            if stop == Stop::Fail(Errno::EXIST) {
                Errno::ADDRINUSE.into()
            } else {
                stop
            }
        })?;
        let permit = self.decide_plain(Act::Create(FileType::Socket), &target)?;
        if self.is_free(&target) {
            return Ok(Reply::Continue);
        }
        // There is no `bindat`. Alone on the tree, the gate can change directory and resolve the name again.
        self.alone()?;
        self.adopt_umask()?;
        let socket = self.socket_of(fd, Errno::INVAL)?;
        let (whole, entry) = (target.path.as_os_str().as_bytes(), target.entry());
        // Programs read the name back and pass it on, so keep it unless a link could mean something else here.
        let name = if target.links.is_empty()
            && self.enter_start_of(path, &target).is_ok_and(|same| same)
        {
            path
        } else if whole.len() <= MAX_PATH {
            whole
        } else {
            rustix::process::fchdir(&target.fd).map(|()| entry.as_bytes())?
        };
        net::bind(socket, &file_address(name))?;
        self.gate.owned.add(target.pin()?);
        self.note_created(permit, &target);
        Ok(DONE)
    }

    /// Enters the caller's directory, which another of its threads may have changed by now, and says
    /// whether `path` still leads to `target` from there.
    fn enter_start_of(&self, path: &[u8], target: &Target) -> Result<bool, Errno> {
        rustix::process::fchdir(self.descriptor(libc::AT_FDCWD)?)?;
        let parent = &path[..path
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |slash| slash + 1)];
        let dir = open_plain(rustix::fs::CWD, [parent, b"."].concat(), DIRECTORY, 0)?;
        Ok(Found::of(dir)?.inode == Found::of(&target.fd)?.inode)
    }

    pub(super) fn connect(&self, fd: i32, address: &[u8]) -> Result<Reply> {
        let duties = self.gate.duties;
        let mut file = None;
        match Address::parse(address)? {
            Address::File(path) => file = Some(self.on_tree(|| self.reachable_file(path))?),
            Address::Abstract(name) if duties.shared_network => {
                let shown = || escaped(OsStr::from_bytes(&[b"@", &name[1..]].concat()));
                let listeners = abstract_listeners(name);
                // A datagram socket is no listener; Landlock's scope judges those.
                if !listeners.is_empty() || self.gate.landlock_abi < abi::SCOPES {
                    self.check_listeners(&listeners, || {
                        self.refuse_other(
                            "connect",
                            shown(),
                            "the host's sockets",
                            None,
                            false,
                            Errno::CONNREFUSED,
                        )
                    })?;
                }
            }
            Address::Internet(to) if !self.gate.policy.shares_network() => {
                if let Some(reply) = self.connect_internet(fd, to)? {
                    return Ok(reply);
                }
            }
            _ => {}
        }
        if !duties.loopback && !duties.socket_files {
            return self.let_go(fd).map(|()| Reply::Continue);
        }
        let address = file.as_ref().map_or_else(
            || address.to_vec(),
            |file| file_address(descriptor_path(file).as_bytes()),
        );
        let socket = self.socket_of(fd, Errno::ISCONN)?;
        let result = self.patiently(|| net::connect(&socket, &address));
        if matches!(result, Ok(()) | Err(Errno::INPROGRESS)) {
            self.let_go(fd)?;
        }
        Ok(result.map(|()| DONE)?)
    }

    pub(super) fn are_ours(&self, listeners: &[u64]) -> bool {
        listeners
            .iter()
            .all(|inode| lock(&self.gate.sockets.listening).contains(inode))
    }

    pub(super) fn check_listeners(
        &self,
        inodes: &[u64],
        refuse: impl FnOnce() -> Stop,
    ) -> Result<()> {
        match (inodes.is_empty(), self.are_ours(inodes)) {
            (true, _) => Err(Errno::CONNREFUSED.into()),
            (false, true) => Ok(()),
            (false, false) => Err(refuse()),
        }
    }

    fn reachable_file(&self, path: &[u8]) -> Result<OwnedFd> {
        let target = self.resolve(
            &At {
                dir: libc::AT_FDCWD,
                path: path.into(),
            },
            Last::Follow,
        )?;
        let file = target.pin()?;
        let found = Found::of(&file)?;
        let kind = self.gate.policy.rules.region(&target.path).kind;
        let is_ours = self.gate.owned.has(found.inode)
            || (kind == Kind::Private && !self.gate.duties.isolation);
        let rule = self.gate.policy.rules.verdict(&target.path);
        let is_open = self.gate.policy.all_sockets.is_some()
            && rule.access != Access::Deny
            && kind != Kind::Private;
        match found.kind {
            FileType::Socket if is_ours || is_open || kind == Kind::Socket => Ok(file),
            FileType::Socket => Err(self.refuse_endpoint(
                "connect",
                "the host's sockets",
                &target.path,
                "--allow-socket",
            )),
            _ => Err(Errno::CONNREFUSED.into()),
        }
    }
}
