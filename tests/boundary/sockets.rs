//! The host's services, and the network.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::*;

fn python(code: &str) -> String {
    format!("python3 -Sc \"from socket import *; {code}\"")
}

fn connect_to(name: impl std::fmt::Display) -> String {
    python(&format!("socket(AF_UNIX).connect('{name}')"))
}

#[test]
fn a_socket_file_of_the_host_needs_its_grant() {
    let world = World::new();
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    let paths = [
        world.outside.join("s"),
        world.workspace.join("s"),
        in_tmp.path().join("s"),
    ];
    let _listeners = paths
        .each_ref()
        .map(|path| UnixListener::bind(path).unwrap());
    for (index, path) in paths.iter().enumerate() {
        let (attempt, other) = (
            connect_to(path.display()),
            &paths[(index + 1) % paths.len()],
        );
        world.host(&attempt).ok();
        for host in all_hosts() {
            world
                .run(host, &["--allow-socket", path.to_str().unwrap()], &attempt)
                .ok();
            world
                .run(
                    host,
                    &["--net", "--allow-socket", other.to_str().unwrap()],
                    &attempt,
                )
                .fails();
        }
    }
    for host in hosts_with_gate() {
        world
            .run(
                host,
                &[],
                &format!("ln -sf $OUT/s link; {}", connect_to("link")),
            )
            .fails()
            .says("--allow-socket");
        world
            .run(
                host,
                &[],
                &format!("ln -f s alias; {}", connect_to("alias")),
            )
            .fails();
    }
}

#[test]
fn a_socket_that_the_host_opens_later_is_refused_too() {
    for host in hosts_with_gate() {
        let world = World::new();
        let script = format!(
            "echo ready; read; {} 2>&- || echo denied",
            connect_to("late")
        );
        let mut running = Running::start(&mut world.confined(host, &[], &script));
        assert_eq!(running.line(), "ready");
        let _listener = UnixListener::bind(world.workspace.join("late")).unwrap();
        running.proceed();
        assert_eq!(running.line(), "denied", "{host:?}");
        world.host(&connect_to("late")).ok();
    }
}

#[test]
fn no_datagram_reaches_a_socket_file_of_the_host() {
    let world = World::new();
    let receiver = UnixDatagram::bind(world.outside.join("d")).unwrap();
    receiver.set_nonblocking(true).unwrap();
    for sender in [
        "socket(AF_UNIX, SOCK_DGRAM)",
        "socket(AF_UNIX, SOCK_RAW)",
        "socketpair(type=SOCK_DGRAM)[0]",
    ] {
        let attempt = python(&format!("{sender}.sendto(b'x', '$OUT/d')"));
        world.host(&attempt).ok();
        assert_eq!(receiver.recv(&mut [0]).unwrap(), 1);
        for host in all_hosts() {
            world.run(host, &[], &attempt).fails();
            assert!(receiver.recv(&mut [0]).is_err(), "{host:?} {sender}");
        }
    }
}

#[test]
fn an_abstract_socket_of_the_host_is_refused() {
    let world = World::new();
    let name = world.root.path().to_str().unwrap();
    let _listener =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let attempt = connect_to(format!("\\0{name}"));
    world.host(&attempt).ok();
    for host in all_hosts() {
        world.run(host, &[], &attempt).fails();
        // What `doctor` lists as missing: no gate, and a Landlock without scopes.
        if host.gate || host.abi.is_none_or(|abi| abi >= 6) {
            world.run(host, &["--net"], &attempt).fails();
        }
    }
}

#[test]
fn a_fifo_of_the_host_takes_no_writes() {
    let prepare = "mkfifo $OUT/fifo fifo";
    DenialCheck {
        prepare,
        ..DenialCheck::default()
    }
    .denies(&all_hosts(), &["echo x 1<> $OUT/fifo"]);
    DenialCheck {
        prepare,
        ..DenialCheck::default()
    }
    .denies(&hosts_with_gate(), &["echo x 1<> fifo"]);
    works(
        &all_hosts(),
        prepare,
        &["--write", "fifo"],
        "echo x 1<> fifo; mkfifo own; cat own & echo y > own; wait",
    );
}

#[test]
fn a_loopback_port_of_the_host_needs_the_network() {
    let world = World::new();
    let (tcp, udp) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UdpSocket::bind("127.0.0.1:0").unwrap(),
    );
    udp.set_nonblocking(true).unwrap();
    let (port, udp_port) = (
        tcp.local_addr().unwrap().port(),
        udp.local_addr().unwrap().port(),
    );
    let attempts = [
        format!("socket().connect(('127.0.0.1', {port}))"),
        format!("socket().connect(('0.0.0.0', {port}))"),
        format!("socket(AF_INET6).connect(('::ffff:127.0.0.1', {port}))"),
        format!("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {port}))"),
    ];
    for attempt in attempts.map(|code| python(&code)) {
        for host in all_hosts() {
            world.run(host, &[], &attempt).fails();
            world.run(host, &["--net"], &attempt).ok();
        }
    }
    let send = python(&format!(
        "socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"
    ));
    for host in all_hosts() {
        world.run(host, &[], &send);
        assert!(udp.recv(&mut [0]).is_err(), "{host:?}");
        world.run(host, &["--net"], &send).ok();
        eventually("the datagram", || udp.recv(&mut [0]).is_ok());
    }
}

/// In a network namespace of the test's own, with no route out, `192.0.2.2` is a second namespace.
const TWO_HOSTS: &str = "
    ip link set lo up; mount -t tmpfs none /run; ip netns add peer
    ip link add here type veth peer there netns peer
    ip address add 192.0.2.1/24 dev here; ip link set here up
    ip -n peer address add 192.0.2.2/24 dev there; ip -n peer link set there up
    echo '0 0' > /proc/sys/net/ipv4/ping_group_range
    coproc ip netns exec peer python3 -Suc \"
from socket import *
s = create_server(('', 80)); u = socket(type=SOCK_DGRAM); u.bind(('', 80)); print()
while True: u.sendto(*u.recvfrom(9))\"
    trap 'kill $COPROC_PID' EXIT; read <&$COPROC";

fn between_two_hosts(world: &World, script: &str) -> Ran {
    Ran::of(world.program("unshare").args([
        "-Urnm",
        "bash",
        "-ec",
        &format!("{TWO_HOSTS}\n{script}"),
    ]))
}

#[test]
fn another_host_is_unreachable_by_any_protocol() {
    let world = World::new();
    for code in [
        "socket().connect(('192.0.2.2', 80))",
        "s = socket(type=SOCK_DGRAM); s.sendto(b'x', ('192.0.2.2', 80)); s.recv(9)",
        "s = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP); s.sendto(bytes([8] + 7 * [0]), ('192.0.2.2', 0)); s.recv(9)",
    ] {
        for flag in ["", "--without gate", "--without namespaces"] {
            between_two_hosts(
                &world,
                &format!("$RINGFENCE run {flag} --net -- {}", python(code)),
            )
            .ok();
            for network in ["", "--allow-host allowed.test"] {
                between_two_hosts(
                    &world,
                    &format!("$RINGFENCE run {flag} {network} -- {}", python(code)),
                )
                .fails();
            }
        }
    }
}

/// Joining a group has the kernel send the group's address out, even for a TCP socket that is tied to loopback.
#[test]
fn no_multicast_group_is_announced_to_another_host() {
    let join = "python3 -S $PROGRAMS/multicast.py $(ip -o link show here | cut -d: -f1)";
    let script = |flags| format!("$RINGFENCE run {flags} -- {join}");
    let world = World::new();
    between_two_hosts(&world, &script("--without namespaces --net"))
        .ok()
        .prints("5\n");
    for flags in [
        "--without namespaces",
        "--without namespaces --allow-host allowed.test",
    ] {
        between_two_hosts(&world, &script(flags)).ok().prints("0\n");
    }
}

#[test]
fn a_server_inside_is_unreachable_from_another_host() {
    let world = World::new();
    let script = |flags: &str| {
        let serve = python("s = create_server(('', 8080)); print(flush=True); input()");
        let visit = python("create_connection(('192.0.2.1', 8080))");
        format!(
            "mkfifo $OUT/$$; $RINGFENCE run {flags} -- {serve} < $OUT/$$ | {{ exec 3> $OUT/$$; read; ip netns exec peer {visit}; }}"
        )
    };
    between_two_hosts(&world, &script("--without namespaces --net")).ok();
    between_two_hosts(&world, &script("--without namespaces"))
        .fails()
        .says("ConnectionRefusedError");
}

#[test]
fn system_v_objects_of_the_host_are_out_of_reach() {
    let world = World::new();
    let script = |prefix| {
        format!(
            "unshare -Uri bash -ec 'id=$(ipcmk -M 64 | grep -o \"[0-9]*$\"); {prefix} ipcrm -m $id'"
        )
    };
    world.host(&script("")).ok();
    world.host(&script("$RINGFENCE run --")).fails();
    world
        .host(&script("$RINGFENCE run --without namespaces --"))
        .fails();
    world.host("unshare -Uri bash -ec '$RINGFENCE run --without namespaces -- ipcmk -M 64 >&2; wc -l < /proc/sysvipc/shm'").ok().prints("1\n");
}

/// A harness reaches its broker through such a socket.
#[test]
fn a_socket_in_the_state_directory_is_closed_when_all_others_are_open() {
    let world = World::new();
    let paths = [
        world.outside.join("s"),
        world.home.join(".local/state/ringfence/s"),
    ];
    let _listeners = paths
        .each_ref()
        .map(|path| UnixListener::bind(path).unwrap());
    let [other, ours] = paths.map(|path| connect_to(path.display()));
    world.host(&ours).ok();
    world.configure_network("dangerously_allow_all_unix_sockets = true");
    for host in network_hosts() {
        world
            .run(host, &[], &format!("{other}; echo reached; {ours}"))
            .fails()
            .prints("reached\n");
    }
}
