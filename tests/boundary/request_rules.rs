//! Rules on methods and paths, and the TLS that the proxy ends for them.

use crate::support::*;

const EVERY_TEST_HOST: &str = "domains = { '*.test' = 'allow' }";

#[test]
fn the_limited_mode_lets_only_reading_through() {
    let world = World::with_servers_and_ssh();
    world.configure_network(&format!("mode = 'limited'\n{EVERY_TEST_HOST}"));
    for host in MAIN_HOSTS {
        for url in ["http://allowed.test/hello", "https://allowed.test/hello"] {
            for curl in [
                CURL,
                CURL_DIRECT,
                &format!("{CURL} --http1.1 --proxy $ALL_PROXY"),
            ] {
                world
                    .run(
                        host,
                        &[],
                        &format!("{curl} {url}; {curl} -I {url}; {curl} -X OPTIONS {url}"),
                    )
                    .ok();
                world
                    .run(host, &[], &format!("{curl} -d data {url}?secret"))
                    .fails()
                    .says(&format!("denied: request POST {url}\n"));
            }
        }
    }
    world
        .run(
            FULL,
            &[],
            &format!("{SOCKET_CLIENT} websocket allowed.test 443"),
        )
        .fails()
        .says("denied: request WEBSOCKET");
    world
        .run(FULL, &[], "ssh -F none allowed.test true")
        .fails()
        .says("only HTTP");
    let asked = world.take_log("http");
    assert!(
        asked.contains(" GET ") && !asked.contains("POST") && !asked.contains("/socket"),
        "{asked}"
    );
}

#[test]
fn only_the_listed_requests_pass_and_as_they_were_judged() {
    let world = World::with_servers();
    world.configure_network(&format!(
        "{EVERY_TEST_HOST}\nrequests = {{ 'allowed.test' = ['GET /hello', 'POST /api/*/items/**'] }}"
    ));
    let request = |options: &str| {
        format!("{CURL} --path-as-is {options}").replace(" /", " https://allowed.test/")
    };
    world
        .run(FULL, &[], &request("/hello?a=b"))
        .ok()
        .prints("hello\n");
    world
        .run(
            FULL,
            &[],
            &request("-H 'X-HTTP-Method-Override: DELETE' -d data /api/a/items/b"),
        )
        .ok()
        .prints("data");
    world
        .run(
            FULL,
            &[],
            &request("--http1.1 -H 'Transfer-Encoding: chunked' -d data /api/a/items"),
        )
        .ok()
        .prints("data");
    world
        .run(FULL, &[], &format!("{CURL} -X DELETE https://other.test/a"))
        .ok();
    let asked = world.take_log("http");
    assert!(
        asked.contains("GET /hello?a=b ") && !asked.contains("override"),
        "{asked}"
    );
    for options in [
        "-X DELETE /hello",
        "/simple/",
        "-d a /api/a/items/../../b",
        "-d a /api/a%2fb/items",
        "-d a /api/a/items/%2e%2e",
        "-H 'Host: other.test' /hello",
    ] {
        world.host(&request(options)).ok();
        world.take_log("http");
        world
            .run(FULL, &[], &request(options))
            .fails()
            .says("ringfence: denied");
        assert_eq!(world.take_log("http"), "");
    }
}

#[test]
fn tls_is_ended_only_where_a_rule_needs_it() {
    let world = World::with_servers();
    world.configure_network(&format!(
        "{EVERY_TEST_HOST}\nrequests = {{ 'allowed.test' = ['GET /**'] }}"
    ));
    let issuer = |name| {
        world
            .run(
                FULL,
                &[],
                &format!("{CURL} -v https://{name}/hello 2>&1 | grep -o 'issuer: .*'"),
            )
            .ok()
            .stdout
    };
    assert_eq!(issuer("other.test"), "issuer: CN=lab\n");
    assert!(issuer("allowed.test").starts_with("issuer: CN=Ringfence run "));
    assert_ne!(issuer("allowed.test"), issuer("allowed.test"));
    let clients = "node -e 'fetch(\"https://allowed.test/hello\").then(r => console.log(r.status))'
        python3 -c 'import urllib.request as r; print(r.urlopen(\"https://allowed.test/hello\").status)'";
    for host in MAIN_HOSTS {
        world
            .run(
                host,
                &[],
                &format!("{clients}; ! grep -a PRIVATE $TMPDIR/ringfence-ca.*"),
            )
            .ok()
            .prints("200\n200\n");
    }
}

#[test]
fn the_real_server_is_verified() {
    let world = World::with_servers();
    world.configure_network(&format!("mode = 'limited'\n{EVERY_TEST_HOST}"));
    let fetch = format!("{CURL} --insecure https://uncertified.test/hello");
    let ran = world.run(FULL, &[], &fetch).fails().says("502");
    assert!(ran.stdout.contains("certificate"), "{ran:?}");
    assert_eq!(world.take_log("http"), "");
    world.host(&fetch).ok();
}
