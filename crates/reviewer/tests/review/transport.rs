use std::process::Command;
use std::time::{Duration, Instant};

use ringfence_base::redact::Redactor;
use ringfence_reviewer::{Api, Reviewer, Settings};
use serde_json::json;

use crate::server::{KEY, Server, Step, error, reply, says};
use crate::{ALLOW, APIS, CHECK, review, review_checking};

const AT_ONCE: &str = "retry-after-ms: 1";

#[test]
fn each_api_gets_its_own_request() {
    for (api, path, header, schema) in [
        (
            Api::Responses,
            "responses",
            "authorization: Bearer",
            "/text/format/schema",
        ),
        (
            Api::Chat,
            "chat/completions",
            "authorization: Bearer",
            "/response_format/json_schema/schema",
        ),
        (
            Api::Messages,
            "messages",
            "x-api-key:",
            "/output_config/format/schema",
        ),
    ] {
        let server = Server::start(api, &[says(api, ALLOW)]);
        review(server.settings()).unwrap();
        review(Settings {
            key: None,
            ..server.settings()
        })
        .unwrap();
        let requests = server.requests();
        let (head, body) = (&requests[0].head, &requests[0].body);
        assert!(
            head.starts_with(&format!("POST /v1/{path} "))
                && head.contains(&format!("{header} {KEY}\r\n"))
        );
        assert_eq!(
            head.contains("anthropic-version: 2023-06-01"),
            api == Api::Messages
        );
        assert_eq!(body["max_tokens"].is_number(), api == Api::Messages);
        assert_eq!(body["store"] == false, api == Api::Responses);
        assert_eq!(body["model"], "scripted");
        assert!(body.pointer(schema).unwrap()["properties"]["outcome"].is_object());
        assert!(!requests[1].head.contains(header));
    }
}

#[test]
fn a_rejected_schema_is_dropped_once() {
    for api in APIS {
        let rejection = error(400, "", "json_schema is not supported");
        let server = Server::start(api, &[rejection.clone(), says(api, ALLOW), rejection]);
        assert!(review(server.settings()).unwrap().allow);
        assert!(
            !server.requests()[1]
                .body
                .to_string()
                .contains("json_schema")
        );
        assert!(review(server.settings()).unwrap_err().contains("HTTP 400"));
        assert_eq!(server.requests().len(), 4);
    }
}

#[test]
fn transient_errors_are_retried_twice() {
    for api in APIS {
        let mut failures = [408, 409, 429, 500, 503, 529]
            .map(|status| error(status, AT_ONCE, "busy"))
            .to_vec();
        failures.push(error(403, "x-should-retry: true\nretry-after: 0", "busy"));
        for failure in failures {
            let server = Server::start(
                api,
                &[failure.clone(), failure.clone(), says(api, ALLOW), failure],
            );
            assert!(review(server.settings()).unwrap().allow);
            assert!(review(server.settings()).unwrap_err().ends_with(": busy"));
            assert_eq!(server.requests().len(), 6);
        }
    }
}

#[test]
fn a_retry_waits() {
    for (failure, least) in [
        (Step::HangUp, 370),
        (error(503, "retry-after: -1e999", ""), 370),
        (error(429, "retry-after: 0.7", ""), 700),
    ] {
        let server = Server::start(Api::Chat, &[failure, says(Api::Chat, ALLOW)]);
        let start = Instant::now();
        assert!(review(server.settings()).unwrap().allow);
        assert!(start.elapsed() >= Duration::from_millis(least));
    }
}

#[test]
fn lasting_errors_fail_at_once_and_never_show_the_key() {
    let quota = json!({"error": {"code": "insufficient_quota", "message": "no credit"}});
    for api in APIS {
        for (failure, expected) in [
            (
                error(401, "", &format!("bad\n{KEY}")),
                r"HTTP 401: bad\x0a[redacted]",
            ),
            (reply(404, "", "not here"), "HTTP 404: not here"),
            (reply(429, AT_ONCE, &quota), "HTTP 429: no credit"),
            (error(429, "retry-after: 3600", "later"), "HTTP 429: later"),
            (
                error(500, "x-should-retry: false", "broken"),
                "HTTP 500: broken",
            ),
            (error(200, "", "failed"), "HTTP 200: failed"),
            (reply(302, "location: /elsewhere", ""), "HTTP 302"),
            (says(api, &" ".repeat(1 << 20)), "over 1 MiB"),
        ] {
            let server = Server::start(api, &[failure, says(api, ALLOW)]);
            let error = review(server.settings()).unwrap_err();
            assert!(error.ends_with(expected), "{error}");
            assert_eq!(server.requests().len(), 1);
        }
    }
}

#[test]
fn the_deadline_covers_requests_and_checks() {
    let timeout = Duration::from_millis(200);
    let slow = |_: &str| {
        std::thread::sleep(timeout);
        String::new()
    };
    for api in APIS {
        for first in [Step::Stall, says(api, CHECK)] {
            let server = Server::start(api, &[first, says(api, ALLOW)]);
            let error = review_checking(
                Settings {
                    timeout,
                    ..server.settings()
                },
                &slow,
            )
            .unwrap_err();
            assert_eq!(error, "the review timed out after 200ms");
        }
    }
}

#[test]
fn only_the_given_roots_are_trusted() {
    let (server, root) = Server::start_tls(Api::Chat, &[says(Api::Chat, ALLOW)]);
    assert!(
        review(server.settings())
            .unwrap_err()
            .contains("certificate")
    );
    assert!(server.requests().is_empty());
    assert!(
        review(Settings {
            roots: vec![root],
            ..server.settings()
        })
        .unwrap()
        .allow
    );
}

#[test]
fn loopback_is_never_proxied() {
    let proxy = Server::start(Api::Chat, &[Step::HangUp]);
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.arg("each_api_gets_its_own_request").env_clear();
    let output = test
        .env(
            "ALL_PROXY",
            proxy.settings().base_url.trim_end_matches("/v1/"),
        )
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"));
}

#[test]
fn bad_settings_are_rejected() {
    let server = Server::start(Api::Chat, &[Step::HangUp]);
    let accepts = |settings| Reviewer::new(settings, Redactor::default()).is_ok();
    let at = |url: &str| Settings {
        base_url: url.into(),
        ..server.settings()
    };
    for url in [
        "https://example.com",
        "http://localhost:1/v1",
        "http://[::1]:1",
    ] {
        assert!(accepts(at(url)), "{url}");
    }
    for url in [
        "",
        "example.com/v1",
        "https://",
        "ftp://example.com",
        "https://example.com:99999",
        "https://me@example.com",
        "https://example.com/v1?x",
        "https://example.com/v1#x",
        "http://example.com",
        "http://localhost.example.com",
    ] {
        assert!(!accepts(at(url)), "{url}");
    }
    assert!(accepts(Settings {
        key: None,
        ..at("http://example.com")
    }));
    assert!(!accepts(Settings {
        key: Some("two\nlines".into()),
        ..server.settings()
    }));
    assert!(!accepts(Settings {
        model: String::new(),
        ..server.settings()
    }));
    assert!(!accepts(Settings {
        timeout: Duration::MAX,
        ..server.settings()
    }));
}
