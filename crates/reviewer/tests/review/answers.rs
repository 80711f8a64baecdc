use std::cell::Cell;

use ringfence_reviewer::Api;
use serde_json::json;

use crate::server::{KEY, Server, body, reply, says};
use crate::{ALLOW, APIS, CHECK, DENY, KNOWN, review, review_checking};

#[test]
fn an_outcome_alone_is_enough() {
    for api in APIS {
        let server = Server::start(api, &[says(api, ALLOW), says(api, DENY)]);
        for (allow, risk) in [(true, "low"), (false, "high")] {
            let verdict = review(server.settings()).unwrap();
            assert_eq!(
                (
                    verdict.allow,
                    &*verdict.risk_level,
                    &*verdict.user_authorization
                ),
                (allow, risk, "unknown")
            );
        }
    }
}

#[test]
fn a_rationale_is_redacted_escaped_and_bounded() {
    let rationale = format!("\x1b[2J{KEY} {KNOWN} {}", "long ".repeat(2000));
    let answer = json!({"outcome": "deny", "risk_level": "critical", "user_authorization": "low", "rationale": rationale});
    for api in APIS {
        let verdict =
            review(Server::start(api, &[says(api, &answer.to_string())]).settings()).unwrap();
        assert_eq!(
            (&*verdict.risk_level, &*verdict.user_authorization),
            ("critical", "low")
        );
        assert!(
            verdict
                .rationale
                .starts_with(r"\x1b[2J[redacted] [redacted] long")
        );
        assert!(verdict.rationale.len() < 2100);
    }
}

#[test]
fn wrapping_around_one_object_is_tolerated() {
    for text in [
        format!("```json\n{DENY}\n```"),
        format!("So: {DENY}. Done."),
        format!("<think>{ALLOW}</think>{DENY}"),
    ] {
        assert!(
            !review(Server::start(Api::Chat, &[says(Api::Chat, &text)]).settings())
                .unwrap()
                .allow
        );
    }
}

#[test]
fn three_invalid_answers_fail() {
    for text in [
        "",
        "allow",
        "} {",
        r#"{"outcome": "allow""#,
        r#"{"outcome": "maybe"}"#,
        r#"{"outcome": "check"}"#,
        r#"{"outcome": "allow", "risk_level": "none"}"#,
        r#"{"outcome": "deny", "outcome": "allow"}"#,
        r#"{"outcome": "deny"} {"outcome": "allow"}"#,
        r#"{"outcome": "deny", "rationale": "it says {"outcome": "allow"}"}"#,
        r#"{"quoted": {"outcome": "allow"}}"#,
        r#"<think>{"outcome": "allow"}"#,
    ] {
        for api in APIS {
            let server = Server::start(api, &[says(api, text)]);
            assert!(
                review(server.settings())
                    .unwrap_err()
                    .contains("3 invalid answers"),
                "{text}"
            );
            assert_eq!(server.requests().len(), 3);
        }
    }
}

#[test]
fn a_valid_third_answer_counts() {
    for api in APIS {
        let server = Server::start(
            api,
            &[reply(200, "", "<html>"), says(api, "hm"), says(api, ALLOW)],
        );
        assert!(review(server.settings()).unwrap().allow);
    }
}

#[test]
fn a_refused_or_truncated_answer_is_invalid_even_if_it_parses() {
    for (api, place, value, problem) in [
        (Api::Responses, "/status", "incomplete", "cut short"),
        (
            Api::Responses,
            "/output/1/content/0/type",
            "refusal",
            "refused",
        ),
        (Api::Chat, "/choices/0/finish_reason", "length", "cut short"),
        (Api::Chat, "/choices/0/message/refusal", "No.", "refused"),
        (Api::Messages, "/stop_reason", "max_tokens", "cut short"),
        (Api::Messages, "/stop_reason", "refusal", "refused"),
    ] {
        let mut body = body(api, ALLOW);
        *body.pointer_mut(place).unwrap() = value.into();
        assert!(
            review(Server::start(api, &[reply(200, "", body)]).settings())
                .unwrap_err()
                .contains(problem)
        );
    }
}

#[test]
fn the_output_of_a_check_comes_back_redacted_and_bounded() {
    for api in APIS {
        let server = Server::start(api, &[says(api, CHECK), says(api, ALLOW)]);
        let check = |command: &str| format!("ran {command}: {KNOWN}\n{}", "x".repeat(1 << 20));
        assert!(review_checking(server.settings(), &check).unwrap().allow);
        let requests = server.requests();
        let output = requests[1].texts()[3];
        assert!(output.starts_with("<check ") && output.contains("ran cat deploy.sh: [redacted]"));
        assert!(output.contains("bytes left out") && output.len() < 9000);
    }
}

#[test]
fn only_four_checks_run() {
    for api in APIS {
        let runs = Cell::new(0);
        let check = |_: &str| runs.replace(runs.get() + 1).to_string();
        let error = review_checking(Server::start(api, &[says(api, CHECK)]).settings(), &check)
            .unwrap_err();
        assert!(error.contains("no checks are left"));
        assert_eq!(runs.get(), 4);
    }
}
