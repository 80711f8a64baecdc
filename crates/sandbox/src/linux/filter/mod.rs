//! The command's seccomp filter: an allowlist, the calls that depend on an argument, and the gate's.

mod allowed;
mod bpf;

use ringfence_sys::libc;
use ringfence_sys::seccomp::Instruction;
use rustix::io::Errno;
use syscalls::Sysno;

pub use self::bpf::Verdict;
use self::bpf::Verdict::{Allow, Fail, Gate, Skip};
use crate::linux::plan::GateConfig;

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// The type and number of each `ioctl`, without the size and direction that vary between versions, and the reason.
const REFUSED_IOCTLS: &[(u32, &str)] = &[
    (0x5412, "TIOCSTI types into a terminal"),
    (0x541c, "TIOCLINUX pastes into a console"),
    (0x5423, "TIOCSETD loads line disciplines into the kernel"),
    (
        0x6602,
        "FS_IOC_SETFLAGS changes a file through a read-only descriptor",
    ),
    (0x5820, "so does FS_IOC_FSSETXATTR"),
    (0x7602, "and FS_IOC_SETVERSION"),
    (0x6604, "and EXT4_IOC_SETVERSION"),
    (0x6613, "and FS_IOC_SET_ENCRYPTION_POLICY"),
    (0x6685, "and FS_IOC_ENABLE_VERITY"),
    (0x7211, "and FAT_IOCTL_SET_ATTRIBUTES"),
];

/// Btrfs makes and removes names (subvolumes) by `ioctl`, unseen by Landlock. Of its range only the
/// reflink requests pass: `FICLONE`, `FICLONERANGE` and `FIDEDUPERANGE`.
const BTRFS_IOCTLS: u32 = 0x9400;
const REFLINK_IOCTLS: [u32; 3] = [0x9409, 0x940d, 0x9436];

/// `FIOSETOWN` and `SIOCSPGRP`, which have the kernel signal a process named in memory.
const OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];

/// Programs expect `EPERM` from these, as any ordinary user gets, and take `ENOSYS` for a fault.
const PRIVILEGED: [Sysno; 5] = [
    Sysno::chroot,
    Sysno::sethostname,
    Sysno::setdomainname,
    Sysno::settimeofday,
    Sysno::clock_settime,
];

/// The options that join a multicast group. The kernel then sends the group's address out of any device that
/// the caller names, even for a TCP socket that is tied to loopback.
const IPV4_JOINS: [i32; 4] = [
    libc::IP_ADD_MEMBERSHIP,
    libc::IP_ADD_SOURCE_MEMBERSHIP,
    libc::MCAST_JOIN_GROUP,
    libc::MCAST_JOIN_SOURCE_GROUP,
];
const IPV6_JOINS: [i32; 3] = [
    libc::IPV6_ADD_MEMBERSHIP,
    libc::MCAST_JOIN_GROUP,
    libc::MCAST_JOIN_SOURCE_GROUP,
];

const SOCKET_TYPE_MASK: u32 = 0xf;

/// One case of a [`Verdict::switch`].
fn is(value: i32, verdict: Verdict) -> (u32, Verdict) {
    (value.cast_unsigned(), verdict)
}

/// `gate` is `None` for a sandbox without the gate.
pub fn program(gate: Option<GateConfig>) -> Vec<Instruction> {
    let config = gate.unwrap_or_default();
    let no_namespaces =
        |bits: i32| Verdict::if_any_bit(0, bits.cast_unsigned(), Fail(Errno::PERM), Allow);
    let mut rows = vec![
        (Sysno::clone, no_namespaces(NAMESPACES)),
        (
            Sysno::unshare,
            no_namespaces(NAMESPACES | libc::CLONE_NEWTIME),
        ),
        (Sysno::ioctl, ioctls(config)),
        (Sysno::socket, sockets(config)),
        (
            Sysno::socketpair,
            Verdict::switch(
                0,
                [is(libc::AF_UNIX, unix_types(config, Allow))],
                Fail(Errno::OPNOTSUPP),
            ),
        ),
    ];
    rows.extend(PRIVILEGED.map(|call| (call, Fail(Errno::PERM))));
    if gate.is_some() {
        rows.extend(crate::linux::gate::gated_calls(config).chain(gate_bypasses(config)));
    }
    let allowed = allowed::EVERYWHERE
        .iter()
        .chain(allowed::ON_THIS_ARCHITECTURE)
        .map(|call| (call, &Allow));
    let all = allowed.chain(rows.iter().map(|(call, verdict)| (call, verdict)));
    bpf::compile(all.map(|(call, verdict)| (call.id().cast_unsigned(), verdict)))
}

/// The calls that could get around the gate, and that it does not perform.
fn gate_bypasses(config: GateConfig) -> Vec<(Sysno, Verdict)> {
    let mut rows = vec![
        // Its flags lie in memory, and callers fall back to `openat`.
        (Sysno::openat2, Fail(Errno::NOSYS)),
        // The gate would not be bound by a Landlock layer that the command added to itself.
        (Sysno::landlock_create_ruleset, Fail(Errno::OPNOTSUPP)),
    ];
    if config.emulates_namespaces {
        // The gate could not read the memory of a process that is not dumpable, so all its opens would fail.
        rows.push((
            Sysno::prctl,
            Verdict::switch(0, [is(libc::PR_SET_DUMPABLE, Skip)], Allow),
        ));
        // Message queues have one name space per host, which Landlock does not see.
        rows.extend([Sysno::mq_open, Sysno::mq_unlink].map(|call| (call, Fail(Errno::NOSYS))));
    }
    if config.confines_to_loopback {
        // TCP Fast Open connects without `connect`.
        let unless_fast_open = |flags| {
            Verdict::if_any_bit(
                flags,
                libc::MSG_FASTOPEN as u32,
                Fail(Errno::OPNOTSUPP),
                Allow,
            )
        };
        rows.extend([
            (Sysno::sendto, unless_fast_open(3)),
            (Sysno::sendmsg, unless_fast_open(2)),
            (Sysno::sendmmsg, unless_fast_open(3)),
        ]);
        // `SO_REUSEPORT` would let the command share a port with a server of the host, and take its clients.
        let options = Verdict::switch(2, [is(libc::SO_REUSEPORT, Skip)], Allow);
        let refuse = |joins: &[i32]| {
            Verdict::switch(
                2,
                joins.iter().map(|&join| is(join, Fail(Errno::PERM))),
                Allow,
            )
        };
        let levels = [
            is(libc::SOL_SOCKET, options),
            is(libc::SOL_IP, refuse(&IPV4_JOINS)),
            is(libc::SOL_IPV6, refuse(&IPV6_JOINS)),
        ];
        rows.push((Sysno::setsockopt, Verdict::switch(1, levels, Allow)));
    }
    if config.scopes_signals {
        // Another thread could swap the descriptor after any check.
        rows.push((Sysno::pidfd_send_signal, Fail(Errno::NOSYS)));
    }
    rows
}

fn ioctls(config: GateConfig) -> Verdict {
    let owners: &[u32] = if config.scopes_signals {
        &OWNER_IOCTLS
    } else {
        &[]
    };
    let refused = REFUSED_IOCTLS
        .iter()
        .map(|(request, _)| request)
        .chain(owners);
    let cases = refused
        .map(|&request| (request, Fail(Errno::PERM)))
        .chain(REFLINK_IOCTLS.map(|request| (request, Allow)));
    Verdict::masked(
        1,
        0xffff,
        cases,
        Verdict::masked(1, 0xff00, [(BTRFS_IOCTLS, Fail(Errno::NOTTY))], Allow),
    )
}

/// Only these families. Others (vsock, packet, Bluetooth, the kernel's crypto) reach past the namespace.
fn sockets(config: GateConfig) -> Verdict {
    let usual = || if config.creates_sockets { Gate } else { Allow };
    let internet = || {
        if config.confines_to_loopback {
            Gate
        } else {
            usual()
        }
    };
    let protocols = [
        is(libc::NETLINK_ROUTE, usual()),
        is(libc::NETLINK_SOCK_DIAG, usual()),
    ];
    let families = [
        is(libc::AF_UNIX, unix_types(config, usual())),
        is(libc::AF_INET, internet()),
        is(libc::AF_INET6, internet()),
        is(
            libc::AF_NETLINK,
            Verdict::switch(2, protocols, Fail(Errno::PROTONOSUPPORT)),
        ),
    ];
    Verdict::switch(0, families, Fail(Errno::AFNOSUPPORT))
}

/// A datagram socket can name its receiver in each `sendmsg`, which only Landlock can judge.
fn unix_types(config: GateConfig, usual: Verdict) -> Verdict {
    if !config.checks_socket_files {
        return usual;
    }
    Verdict::masked(
        1,
        SOCKET_TYPE_MASK,
        [
            is(libc::SOCK_STREAM, usual.clone()),
            is(libc::SOCK_SEQPACKET, usual),
        ],
        Gate,
    )
}
