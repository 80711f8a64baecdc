//! Single ports and sockets, of the host and of the command.

use crate::support::*;

#[test]
fn one_port_of_the_host_can_be_granted() {
    let world = World::with_servers();
    for host in network_hosts() {
        let flags = ["--allow-host", "localhost:5432"];
        world
            .run(
                host,
                &flags,
                &format!(
                    "{SOCKET_CLIENT} echo localhost 5432; {SOCKET_CLIENT} echo 127.0.0.1 5432"
                ),
            )
            .ok()
            .prints("port 5432\nport 5432\n");
        world
            .run(
                host,
                &flags,
                &format!("{SOCKET_CLIENT} echo localhost 5433"),
            )
            .fails();
        world
            .run(
                host,
                &flags,
                &format!("{SOCKET_CLIENT} socks localhost 5433"),
            )
            .ok()
            .prints("2\n");
    }
}

/// Serves the workspace on 8000 and 8001, and waits until it does.
const SERVE: &str = "for port in 8000 8001; do python3 -Sm http.server -b 127.0.0.1 $port &> /dev/null & until curl -s localhost:$port > /dev/null; do sleep 0.05; done; done";

#[test]
fn the_commands_own_servers_stay_its_own() {
    let world = World::with_servers();
    for host in network_hosts() {
        world
            .run(
                host,
                &["--allow-host", "allowed.test"],
                &format!("{SERVE}; {CURL} localhost:8000/file"),
            )
            .ok()
            .prints("one\n");
    }
    for host in [FULL, NO_NAMESPACES] {
        let script =
            format!("{SERVE}; {CURL} localhost:8000/file; {SOCKET_CLIENT} echo localhost 5433");
        world
            .run(host, &["--allow-host", "localhost"], &script)
            .ok()
            .prints("one\nport 5433\n");
    }
}

#[test]
fn one_inner_port_can_be_published() {
    let world = World::with_servers();
    for (host, more) in [
        (FULL, "--git=read"),
        (NO_GATE, "--git=read"),
        (FULL, "--allow-host=allowed.test"),
    ] {
        let mut running = Running::start(&mut world.confined(
            host,
            &["--publish", "8000", more],
            &format!("{SERVE}; echo ready; read"),
        ));
        assert_eq!(running.line(), "ready");
        world
            .host(&format!("{CURL} 127.0.0.1:8000/file"))
            .ok()
            .prints("one\n");
        world.host(&format!("{CURL} 127.0.0.1:8001/file")).fails();
        world.host(&format!("{CURL} 11.0.0.1:8000/file")).fails();
        running.proceed();
        assert_eq!(running.status(), 0);
    }
    world
        .run(FULL, &["--publish", "5432"], "true")
        .exits(125)
        .says("cannot listen on 127.0.0.1:5432");
}

#[test]
fn the_config_grants_sockets_only_with_the_network_on() {
    let world = World::new();
    let _listeners = ["a", "b"]
        .map(|name| std::os::unix::net::UnixListener::bind(world.outside.join(name)).unwrap());
    let connect = |name| {
        format!(
            "python3 -Sc \"import socket; socket.socket(socket.AF_UNIX).connect('$OUT/{name}')\""
        )
    };
    for settings in [
        "unix_sockets = { '$OUT/a' = 'allow', '$OUT/absent' = 'allow' }",
        "dangerously_allow_all_unix_sockets = true\nunix_sockets = { '$OUT/b' = 'deny' }",
    ] {
        world.configure_network(settings);
        for host in network_hosts() {
            world.run(host, &[], &connect("a")).ok();
            world.run(host, &[], &connect("b")).fails();
        }
        world
            .host("sed -i s/enabled.*// ~/.config/ringfence/config.toml")
            .ok();
        world.run(FULL, &[], &connect("a")).fails();
    }
}

#[test]
fn a_restriction_on_loopback_holds_in_every_spelling() {
    let world = World::with_servers();
    for host in [FULL, NO_NAMESPACES] {
        let flags = ["--allow-host", "127.0.0.1", "--deny-host", "localhost:5432"];
        world
            .run(
                host,
                &flags,
                &format!("{SOCKET_CLIENT} echo localhost 5433"),
            )
            .ok();
        world
            .run(
                host,
                &flags,
                &format!("{SOCKET_CLIENT} echo localhost 5432"),
            )
            .fails();
    }
    world.configure_network("requests.'localhost:80' = ['GET /**']");
    world
        .run(
            FULL,
            &["--allow-host", "127.0.0.1:80"],
            &format!("{CURL} localhost"),
        )
        .ok();
    world
        .run(
            FULL,
            &["--allow-host", "127.0.0.1:80"],
            &format!("{CURL} -XDELETE localhost"),
        )
        .fails()
        .says("DELETE");
}

#[test]
fn the_proxy_cannot_be_published() {
    let flags = ["--allow-host", "example.com", "--publish", "61080"];
    World::new()
        .run(FULL, &flags, "true")
        .exits(125)
        .says("the proxy uses it");
}

#[test]
fn a_service_of_the_host_is_named_when_it_is_missed() {
    let world = World::with_servers();
    for host in [FULL, NO_NAMESPACES] {
        world
            .run(host, &[], &format!("{SOCKET_CLIENT} echo 127.0.0.1 5432"))
            .fails()
            .says("--allow-host 127.0.0.1:5432");
        world
            .run(host, &[], &format!("{SOCKET_CLIENT} echo 127.0.0.1 5434"))
            .fails()
            .denied_nothing();
    }
}
