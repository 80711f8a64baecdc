//! The command holds a stand-in, and only the one host sees the secret.

use crate::support::*;

const BEARER: &str = "-H \"Authorization: Bearer $API\"";

fn with_credential(settings: &str) -> World {
    let world = World::with_servers();
    configure(&world, settings);
    world
}

fn configure(world: &World, settings: &str) {
    world.configure_network(&format!("domains = {{ '*.test' = 'allow' }}\n[permissions.p.network.credentials.API]\nhost = 'allowed.test'\n{settings}"));
}

#[test]
fn a_secret_comes_from_a_variable_a_file_or_a_command() {
    let world = World::with_servers();
    world
        .host(r"printf '\357\273\277%s\r\n' $CANARY > $OUT/token")
        .ok();
    for source in [
        "env = 'CANARY'",
        "file = '$OUT/token'",
        "command = ['printenv', 'CANARY']",
    ] {
        configure(&world, source);
        for host in MAIN_HOSTS {
            for curl in [CURL, CURL_DIRECT] {
                let ran = world
                    .run(
                        host,
                        &["--report", "/dev/stderr"],
                        &format!(
                            "{curl} {BEARER} https://allowed.test/hello; env; cat /proc/*/environ 2>&1 || :"
                        ),
                    )
                    .ok();
                assert!(
                    ran.stdout.contains("API=ringfence-stand-in-")
                        && !ran.stdout.contains(SECRET)
                        && !ran.stderr.contains(SECRET),
                    "{ran:?}"
                );
                assert!(
                    world
                        .take_log("http")
                        .contains(&format!("'authorization': 'Bearer {SECRET}'"))
                );
            }
        }
    }
    configure(&world, "file = '$OUT/token'");
    MAIN_HOSTS
        .into_iter()
        .for_each(|host| drop(world.run(host, &[], "cat $OUT/token").fails()));
}

#[test]
fn git_sends_it_as_a_basic_password() {
    let world = with_credential("env = 'CANARY'");
    world
        .run(
            FULL,
            &[],
            "git clone -q https://me:$API@allowed.test/private/repo.git made",
        )
        .ok();
    assert!(
        world
            .take_log("http")
            .contains(world.host("printf me:$CANARY | base64").stdout.trim())
    );
}

#[test]
fn it_goes_to_one_header_of_one_host_and_follows_no_redirect() {
    let world = with_credential("env = 'CANARY'\nheader = 'X-Key'\npaths = ['/hello', '/away']");
    let key = "-H \"X-Key: $API\"";
    for options in [
        format!("{key} https://other.test/hello"),
        format!("{key} https://sub.allowed.test/hello"),
        format!("{key} http://allowed.test/hello"),
        format!("{BEARER} -d $API https://allowed.test/hello?$API"),
    ] {
        world.run(FULL, &[], &format!("{CURL} {options}")).ok();
        let asked = world.take_log("http");
        assert!(
            asked.contains("ringfence-stand-in-") && !asked.contains(SECRET),
            "{asked}"
        );
    }
    world
        .run(
            FULL,
            &[],
            &format!("{CURL} --location-trusted {key} https://allowed.test/away"),
        )
        .ok()
        .prints("hello\n");
    assert_eq!(
        world
            .take_log("http")
            .lines()
            .map(|line| line.contains(SECRET))
            .collect::<Vec<_>>(),
        [true, false]
    );
    for (options, why) in [
        ("https://allowed.test/mirror", "not for this path"),
        (
            "--path-as-is https://allowed.test/hello/../mirror",
            "not for this path",
        ),
        (
            "-X TRACE https://allowed.test/hello",
            "could carry the secret back",
        ),
        ("http://allowed.test:443/hello", "only over TLS"),
        (
            "-H 'Host: other.test' https://allowed.test/hello",
            "the server name must be",
        ),
    ] {
        world
            .run(FULL, &[], &format!("{CURL} {key} {options}"))
            .fails()
            .says(why);
        assert_eq!(world.take_log("http"), "");
    }
}

#[test]
fn it_never_comes_back() {
    let world = with_credential("env = 'CANARY'");
    let encoded = world
        .host("printf %s \"Bearer $CANARY\" | base64 | cut -c13-28")
        .stdout;
    let shows = |ran: Ran| ran.stdout.contains(SECRET) || ran.stdout.contains(encoded.trim());
    for path in ["mirror", "drip", "zipped"] {
        for version in ["--http1.1", "--http2"] {
            let script =
                format!("curl -si --compressed {version} {BEARER} https://allowed.test/{path}");
            assert!(shows(world.host(&format!("API=$CANARY; {script}")).ok()));
            let ran = world.run(FULL, &[], &script).ok();
            assert!(
                ran.stdout.contains(if path == "zipped" {
                    "is compressed"
                } else {
                    "Bearer ****"
                }),
                "{ran:?}"
            );
            assert!(!shows(ran));
        }
    }
}

#[test]
fn a_missing_secret_stops_the_launch_and_the_workspace_supplies_no_program() {
    let world = World::prepared(
        "printf '#!/bin/sh\\ntouch $OUT/ran; echo $CANARY' > helper; chmod +x helper",
    );
    for (source, why) in [
        ("", "the variable `API` is not set"),
        ("file = '$OUT/absent'", "cannot read"),
        ("command = ['false']", "`false` failed"),
        ("command = ['yes']", "printed more than"),
        (
            "command = ['sh', '-c', 'echo $CANARY; echo more']",
            "not one line",
        ),
        ("command = ['helper']", "is not found outside"),
        ("command = ['sh', '-c', 'helper']", "failed"),
    ] {
        configure(&world, source);
        let ran = world
            .host("PATH=$PWD:.:$PATH $RINGFENCE run -- touch ran")
            .exits(125)
            .says(why)
            .says("config.toml:7");
        assert!(!ran.stderr.contains(SECRET));
    }
    configure(&world, "command = ['helper']");
    for work in ["run --read . -- true", "task --net --command true"] {
        world
            .host(&format!("PATH=$PWD:$PATH $RINGFENCE {work}"))
            .exits(125)
            .says("is not found outside");
    }
    world
        .host("test ! -e ran; test ! -e $OUT/ran; ./helper; test -e $OUT/ran")
        .ok();
}
