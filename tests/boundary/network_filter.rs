//! Only what is allowed can be reached, and each refusal says why.

use crate::support::*;

const ALLOWED: &[&str] = &["--allow-host", "allowed.test"];

#[test]
fn a_denied_name_never_reaches_the_resolver() {
    let world = World::with_servers();
    let attempts = [
        format!("{CURL} https://other.test/"),
        format!("{CURL_DIRECT} http://other.test/"),
        format!("{CURL} --proxy $ALL_PROXY http://other.test/"),
        "getent hosts other.test".to_owned(),
    ];
    world.host(&attempts[3]).ok();
    assert!(world.take_log("dns").contains("other.test"));
    for host in network_hosts() {
        for attempt in &attempts {
            world.run(host, ALLOWED, attempt).fails();
            world
                .run(
                    host,
                    &["--allow-host", "*", "--deny-host", "OTHER.test."],
                    attempt,
                )
                .fails()
                .says("rule: other.test = deny");
        }
        // Not even an allowed name is passed on by a look-up, which could otherwise carry data out.
        world
            .run(
                host,
                &["--allow-host", "*.allowed.test"],
                "getent hosts data.allowed.test",
            )
            .ok();
    }
    assert_eq!(world.take_log("dns"), "");
}

#[test]
fn nothing_goes_around_the_proxy() {
    let world = World::with_servers();
    let question = "s = socket(type=SOCK_DGRAM); s.settimeout(1); s.sendto(bytes(12) + b\"\\1a\\0\\0\\1\\0\\1\", (\"11.0.0.2\", 53)); s.recv(99)";
    for attempt in [
        format!("{CURL_DIRECT} http://11.0.0.1/hello"),
        format!("{CURL_DIRECT} --resolve allowed.test:443:11.0.0.1 https://allowed.test/hello"),
        format!("{CURL} http://11.0.0.1/hello"),
        format!("{CURL} --noproxy '' http://127.0.0.1/hello"),
        format!("{SOCKET_CLIENT} echo 127.0.0.1 5432"),
        format!("python3 -Sc 'from socket import *; {question}'"),
    ] {
        world.host(&attempt).ok();
        for host in network_hosts() {
            world.run(host, ALLOWED, &attempt).fails();
        }
    }
}

#[test]
fn a_port_in_a_pattern_is_the_only_one() {
    let world = World::with_servers();
    for host in network_hosts() {
        let flags = [
            "--allow-host",
            "**.allowed.test:443",
            "--allow-host",
            "11.0.0.2:7",
        ];
        world
            .run(
                host,
                &flags,
                &format!("{CURL_DIRECT} https://sub.allowed.test/hello"),
            )
            .ok();
        for curl in [CURL, CURL_DIRECT] {
            world
                .run(host, &flags, &format!("{curl} http://allowed.test/hello"))
                .fails()
                .says("--allow-host allowed.test:80");
        }
        if host.gate {
            world
                .run(host, &flags, &format!("{SOCKET_CLIENT} echo 11.0.0.2 7"))
                .ok();
            world
                .run(host, &flags, &format!("{SOCKET_CLIENT} echo 11.0.0.2 5432"))
                .fails()
                .says("--allow-host 11.0.0.2:5432");
        }
    }
}

#[test]
fn a_non_public_address_is_refused_in_every_spelling() {
    let world = World::with_servers();
    let every = &["--allow-host", "*"];
    world
        .run(FULL, every, &format!("{CURL} http://other.test/hello"))
        .ok()
        .says("allows every public host");
    for name in [
        "private.test",
        "loop.test",
        "localhost",
        "10.0.0.1",
        "167772161",
        "0xa.1",
        "012.0.0.1",
        "0.0.0.0",
        "[::ffff:10.0.0.1]",
    ] {
        world.host(&format!("{CURL} http://{name}/hello")).ok();
        world.take_log("http");
        world
            .run(
                FULL,
                every,
                &format!("{CURL} --noproxy '' http://{name}/hello"),
            )
            .fails()
            .says("ringfence: denied: connect");
        world
            .run(FULL, every, &format!("{SOCKET_CLIENT} socks '{name}' 80"))
            .ok()
            .prints("2\n");
        assert_eq!(world.take_log("http"), "");
    }
    world
        .run(FULL, every, &format!("{SOCKET_CLIENT} socks other.test 80"))
        .ok()
        .prints("0\n");
    world
        .run(
            FULL,
            every,
            &format!("{SOCKET_CLIENT} socks other.test 80 3"),
        )
        .ok()
        .prints("2\n")
        .says("only TCP");
    let below = &["--allow-host", "*.allowed.test"];
    world
        .run(
            FULL,
            below,
            &format!("{SOCKET_CLIENT} socks other.testNUL.allowed.test 80"),
        )
        .ok()
        .prints("2\n")
        .says("other.test\\x00.allowed");
}

#[test]
fn the_address_that_was_judged_is_the_one_dialled() {
    let world = World::with_servers();
    for name in ["mixed.test", "rebinding.test"] {
        world
            .run(
                FULL,
                &["--allow-host", name],
                &format!("{CURL} https://{name}/hello; {CURL} http://{name}/hello"),
            )
            .ok();
        let asked = world.take_log("http");
        assert_eq!(
            asked
                .lines()
                .filter(|line| line.starts_with("11.0.0.1 "))
                .count(),
            2,
            "{asked}"
        );
    }
    let again = world.run(
        FULL,
        &["--allow-host", "rebinding.test"],
        &format!("{CURL} https://rebinding.test/hello"),
    );
    again
        .fails()
        .says("rebinding.test resolves to 10.0.0.1, which is private");
}

#[test]
fn a_local_address_opens_only_on_request() {
    let (world, fetch) = (
        World::with_servers(),
        format!("{CURL_DIRECT} https://private.test/hello"),
    );
    world
        .run(FULL, &["--allow-host", "private.test"], &fetch)
        .fails()
        .says("allow: --allow-host 10.0.0.1:443");
    world
        .run(
            FULL,
            &[
                "--allow-host",
                "private.test",
                "--allow-host",
                "10.0.0.1:443",
            ],
            &fetch,
        )
        .ok();
    world.configure_network("allow_local_binding = true");
    world.run(FULL, ALLOWED, &fetch).fails();
    world
        .run(FULL, &["--allow-host", "private.test"], &fetch)
        .ok();
}

#[test]
fn the_server_name_must_be_the_allowed_one() {
    let world = World::with_servers();
    let (handshake, alert) = ("22\n", "21\n");
    for style in ["whole", "split"] {
        world
            .run(
                FULL,
                ALLOWED,
                &format!("{SOCKET_CLIENT} hello allowed.test:443 allowed.test {style}"),
            )
            .ok()
            .prints(handshake);
    }
    for style in ["whole", "split", "preceded"] {
        world
            .run(
                FULL,
                ALLOWED,
                &format!("{SOCKET_CLIENT} hello allowed.test:443 other.test {style}"),
            )
            .ok()
            .prints(alert)
            .says("the server name must be");
    }
    let attempts = [
        format!(
            "{CURL_DIRECT} --connect-to other.test:443:allowed.test:443 https://other.test/hello"
        ),
        format!("{CURL_DIRECT} -H 'Host: other.test' http://allowed.test/hello"),
        format!("{CURL} --proxytunnel -H 'Host: other.test' http://allowed.test/hello"),
    ];
    for attempt in attempts {
        world.host(&attempt).ok();
        for host in MAIN_HOSTS {
            world
                .run(host, ALLOWED, &attempt)
                .fails()
                .says("asked that server for `other.test`");
        }
    }
    world.take_log("http");
    world
        .run(
            FULL,
            ALLOWED,
            &format!("{CURL} -H 'Host: other.test' http://allowed.test/hello"),
        )
        .ok();
    assert!(world.take_log("http").contains("'host': 'allowed.test'"));
}

#[test]
fn the_403_the_report_and_explain_agree() {
    let world = World::with_servers();
    world.configure_network("domains = { '*.test' = 'allow', 'other.test' = 'deny' }");
    for (name, code) in [
        ("other.test", "blocked-by-denylist"),
        ("example.com", "blocked-by-allowlist"),
        ("private.test", "blocked-by-local-address"),
    ] {
        let ran = world
            .run(
                FULL,
                &["--report", "$OUT/report.json"],
                &format!("curl -s -D /dev/stderr http://{name}/"),
            )
            .ok();
        let body = ran
            .says(&format!("x-proxy-error: {code}"))
            .says(&format!("403 Ringfence refused {name}"))
            .json();
        let denial = world.host("cat $OUT/report.json").json()["denials"][0].clone();
        let verdict =
            Ran::of(&mut world.ringfence(FULL, "explain", &["--json", &format!("{name}:80")]))
                .ok()
                .json();
        assert_eq!(
            (&body["host"], &denial["path"], &verdict["connect"]),
            (&name.into(), &format!("{name}:80").into(), &false.into())
        );
        for field in ["rule", "origin", "why", "allow_with"] {
            assert_eq!(
                (&body[field], &denial[field]),
                (&verdict[field], &verdict[field]),
                "{name} {field}"
            );
        }
    }
    let explain = |word| {
        Ran::of(&mut world.ringfence(FULL, "explain", &[word]))
            .ok()
            .stdout
    };
    assert!(
        explain("https://ALLOWED.test./a").contains("*.test = allow")
            && explain("./allowed.test").contains("write")
    );
}

#[test]
fn a_flag_filters_even_under_full_access() {
    let world = World::with_servers();
    let flags = ["-s", "danger-full-access", "--deny-host", "other.test"];
    world
        .run(
            FULL,
            &flags,
            &format!("{CURL} https://allowed.test/hello > $OUT/made"),
        )
        .ok();
    world
        .run(
            FULL,
            &flags,
            &format!("{CURL_DIRECT} https://other.test/hello"),
        )
        .fails();
}

#[test]
fn a_bad_pattern_is_an_error() {
    let world = World::new();
    for (flag, pattern, help) in [
        (
            "--allow-host",
            "https://example.com/a",
            "did you mean `example.com`?",
        ),
        ("--allow-host", "api*.example.com", "`*.example.com`"),
        ("--allow-host", "example.com:0", "from 1 to 65535"),
        ("--deny-host", "*", "cannot be denied"),
    ] {
        world
            .run(FULL, &[flag, pattern], "true")
            .exits(125)
            .says(help);
    }
    world.configure_network("domains.example.com = 'allow'");
    world
        .run(FULL, &[], "true")
        .exits(125)
        .says("config.toml:6")
        .says("in quotes");
}

#[test]
fn a_denied_name_is_not_served_through_its_address() {
    let world = World::with_servers();
    let ask = |name| format!("{CURL_DIRECT} -H 'Host: {name}' http://11.0.0.1/");
    let flags = ["--net", "--deny-host", "sub.allowed.test"];
    world.run(FULL, &flags, &ask("allowed.test")).ok();
    world
        .run(FULL, &flags, &ask("sub.allowed.test"))
        .fails()
        .says("sub.allowed.test = deny");
}

#[test]
fn a_table_that_is_switched_off_still_denies_under_a_filter() {
    let world = World::with_servers();
    world.configure("[features.network_proxy]\nenabled = false\ndomains.'other.test' = 'deny'");
    world
        .run(
            FULL,
            &["--allow-host", "**.test"],
            &format!("{CURL} https://allowed.test"),
        )
        .ok();
    world
        .run(
            FULL,
            &["--allow-host", "**.test"],
            &format!("{CURL} https://other.test"),
        )
        .fails()
        .says("= deny");
}
