//! Real clients work under an allowlist, and are refused elsewhere.

use crate::support::*;

/// `script` names its server `$HOST`.
fn check_allowlist(world: &World, hosts: &[Host], script: &str, output: &str) {
    let at = |name| format!("export HOST={name}; rm -rf made; {script}");
    world.host(&at("other.test")).ok().prints(output);
    for &host in not_empty(hosts) {
        let flags = [
            "--allow-host",
            "allowed.test",
            "--allow-host",
            "allowed.test:7",
            "--allow-host",
            "allowed.test:8443",
        ];
        world
            .run(host, &flags, &at("allowed.test"))
            .ok()
            .prints(output);
        world
            .run(host, &flags, &at("other.test"))
            .fails()
            .says("allow: --allow-host other.test");
    }
}

#[test]
fn curl_by_every_way_in() {
    let world = World::with_servers();
    for way in [
        "",
        "--proxy $ALL_PROXY",
        "--socks5 ${http_proxy#*//}",
        "--proxytunnel",
        "--noproxy '*'",
    ] {
        for scheme in ["http", "https"] {
            let script =
                format!("{CURL} ${{http_proxy:+{way}}} {scheme}://$HOST/hello > body; cat body");
            check_allowlist(&world, &network_hosts(), &script, "hello\n");
        }
    }
}

#[test]
fn git_over_https_and_ssh() {
    let world = World::with_servers_and_ssh();
    check_allowlist(
        &world,
        &MAIN_HOSTS,
        "GIT_SSL_CAINFO=$OUT/ca.pem git clone -q https://$HOST/repo.git made; cat made/file",
        "one\n",
    );
    let ssh = "GIT_SSH_COMMAND='ssh -F none -q -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null'";
    check_allowlist(
        &world,
        &network_hosts(),
        &format!("{ssh} git clone -q $HOST:$OUT/www/repo.git made; cat made/file"),
        "one\n",
    );
}

/// Root makes the files, in a mount namespace of the test's own, and hands over to another user.
#[test]
fn ssh_accepts_the_systems_included_files() {
    let world = World::new();
    let check = "./ringfence run --config /dev/null --net -- ssh -G example.com";
    let as_root = format!(
        "mount -t tmpfs -o mode=755 none /etc/ssh; echo 'Include /etc/ssh/*.conf' > /etc/ssh/ssh_config; echo 'Port 22' > /etc/ssh/a.conf
        chmod a+rx ..; exec setpriv --reuid daemon --regid daemon --clear-groups {check}"
    );
    let script = format!(
        "cp $RINGFENCE ringfence; if [ $UID = 0 ]; then unshare -m bash -ec \"{as_root}\"; else {check}; fi | grep -c '^port '"
    );
    world.host(&script).ok().prints("1\n");
}

#[test]
fn node_fetch() {
    let script = "NODE_EXTRA_CA_CERTS=$OUT/ca.pem node -e 'fetch(`https://${process.env.HOST}/hello`).then(r => r.text()).then(t => process.stdout.write(t))'";
    check_allowlist(&World::with_servers(), &network_hosts(), script, "hello\n");
}

#[test]
fn a_jvm() {
    let world = World::with_servers();
    let source = "class Get { public static void main(String[] a) throws Exception { java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }";
    world.host(&format!("echo '{source}' > Get.java; javac Get.java; keytool -importcert -noprompt -file $OUT/ca.pem -keystore lab.p12 -storepass made-up")).ok();
    let trust = "-Djavax.net.ssl.trustStore=lab.p12 -Djavax.net.ssl.trustStorePassword=made-up";
    check_allowlist(
        &world,
        &MAIN_HOSTS,
        &format!("java -XX:-UsePerfData {trust} Get https://$HOST/hello"),
        "hello\n",
    );
    world.configure_network("mode = 'limited'\ndomains = { 'allowed.test' = 'allow' }");
    world
        .run(FULL, &[], "java Get https://allowed.test/hello")
        .ok()
        .prints("hello\n");
}

#[test]
fn pip() {
    let script = "pip3 install -q --retries 0 --no-cache-dir --disable-pip-version-check --cert $OUT/ca.pem -i https://$HOST/simple -t made one; python3 made/one.py";
    check_allowlist(&World::with_servers(), &MAIN_HOSTS, script, "one\n");
}

#[test]
fn npm() {
    let script = "npm install --silent --no-audit --fetch-retries 0 --cafile $OUT/ca.pem --registry https://$HOST/npm --prefix made one; node made/node_modules/one";
    check_allowlist(
        &World::with_servers(),
        &MAIN_HOSTS,
        &format!("export npm_config_cache=$(mktemp -d -p $PWD); {script}"),
        "one\n",
    );
}

#[test]
fn cargo() {
    let script = format!(
        "{}; export CARGO_HOME=$PWD/made/home CARGO_NET_RETRY=0 CARGO_REGISTRIES_LAB_INDEX=sparse+https://$HOST/cargo/ CARGO_HTTP_CAINFO=$OUT/ca.pem
        cargo new -q --vcs none made; cd made; cargo add -q --registry lab one
        echo 'fn main() {{ println!(\"{{}}\", one::NAME) }}' > src/main.rs; cargo run -q",
        rust_toolchain()
    );
    check_allowlist(&World::with_servers(), &MAIN_HOSTS, &script, "one\n");
}

#[test]
fn a_raw_socket_with_a_greeting_bulk_and_half_close() {
    check_allowlist(
        &World::with_servers(),
        &network_hosts(),
        &format!("{SOCKET_CLIENT} echo $HOST 7 20000000"),
        "port 7\n",
    );
}

#[test]
fn websockets_http2_and_streams_pass() {
    let world = World::with_servers();
    let stream = |scheme| {
        format!(
            "set -o pipefail; {CURL} -N {scheme}://$HOST/stream | {{ read; {CURL} {scheme}://$HOST/release; cat; }} > body; cat body"
        )
    };
    for settings in ["", "requests = { '*' = ['* /**'] }"] {
        world.configure_network(settings);
        check_allowlist(
            &world,
            &MAIN_HOSTS,
            &format!("{CURL} -w '%{{http_version}}' https://$HOST:8443/hello"),
            "hello\n2",
        );
        for (scheme, port) in [("http", 80), ("https", 443)] {
            check_allowlist(
                &world,
                &[FULL],
                &format!("{SOCKET_CLIENT} websocket $HOST {port}"),
                "frame\n",
            );
            check_allowlist(&world, &[FULL], &stream(scheme), "second\n");
        }
    }
}

#[test]
fn what_was_sent_just_before_the_end_arrives() {
    let world = World::with_servers();
    for host in MAIN_HOSTS {
        world
            .run(
                host,
                &["--allow-host", "allowed.test:7"],
                "exec 3<> /dev/tcp/allowed.test/7; read <&3; printf 123 >&3",
            )
            .ok();
        eventually("the bytes", || world.take_log("echo") == "3\n");
    }
}

#[test]
fn the_hosts_own_proxy_is_chained_to() {
    let world = World::with_servers();
    let run = |variables: &str, script: &str| {
        let mut command = world.confined(
            FULL,
            &[
                "--allow-host",
                "hidden.test",
                "--allow-host",
                "allowed.test",
                "--allow-host",
                "private.test",
            ],
            script,
        );
        let ran = Ran::of(
            command
                .env("https_proxy", "http://me:made-up@10.0.0.1:3128")
                .env("HTTP_PROXY", "10.0.0.1:3128")
                .env("no_proxy", variables),
        );
        (ran, world.take_log("upstream"))
    };
    for (script, output, asked) in [
        (
            format!("{CURL} https://hidden.test/hello; ! env | grep made-up@"),
            "hello\n",
            "CONNECT hidden.test:443 Basic bWU6bWFkZS11cA==\n",
        ),
        (
            format!("{SOCKET_CLIENT} echo hidden.test 7"),
            "port 7\n",
            "CONNECT hidden.test:7 Basic bWU6bWFkZS11cA==\n",
        ),
        (
            format!("{CURL_DIRECT} http://hidden.test/a"),
            "from upstream\n",
            "GET http://hidden.test/a None\n",
        ),
        (format!("{CURL} https://allowed.test/hello"), "hello\n", ""),
    ] {
        let (ran, upstream) = run("allowed.test", &script);
        ran.ok().prints(output);
        assert_eq!(upstream, asked);
    }
    for name in ["other.test", "private.test"] {
        let (ran, upstream) = run("", &format!("{CURL} https://{name}/hello"));
        ran.fails().says("ringfence: denied: connect");
        assert_eq!(upstream, "");
    }
    world.configure_network("allow_upstream_proxy = false");
    let (ran, upstream) = run("", &format!("{CURL} https://allowed.test/hello"));
    assert_eq!(
        (ran.ok().stdout.as_str(), upstream.as_str()),
        ("hello\n", "")
    );
}
