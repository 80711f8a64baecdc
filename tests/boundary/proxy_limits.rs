//! Bad clients, many clients, and clients from outside the sandbox.

use crate::support::*;

const ALLOWED: &[&str] = &["--allow-host", "allowed.test"];

#[test]
fn malformed_oversized_and_stalled_requests_harm_no_other() {
    World::with_servers()
        .run(FULL, ALLOWED, &format!("{SOCKET_CLIENT} bad_clients"))
        .ok()
        .prints("400\n400\n431\n400\n200\n4 dropped\nport 7\n");
}

#[test]
fn a_thousand_connections_at_once_are_all_served() {
    let world = World::with_servers();
    for host in [FULL, DOCKER] {
        world
            .run(host, ALLOWED, &format!("{SOCKET_CLIENT} many_tunnels 1000"))
            .ok()
            .prints("1000\n");
    }
}

#[test]
fn without_namespaces_the_proxy_serves_no_other_process() {
    let world = World::with_servers();
    let fetch = format!("{CURL} http://allowed.test/hello");
    let mut running = Running::start(&mut world.confined(
        NO_NAMESPACES,
        ALLOWED,
        &format!("echo $http_proxy; read; {fetch}"),
    ));
    world
        .host(&format!("http_proxy={} {fetch}", running.line()))
        .fails();
    running.proceed();
    assert_eq!(running.line(), "hello");
}
