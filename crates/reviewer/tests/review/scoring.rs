use std::cell::RefCell;

use ringfence_reviewer::{Api, score};
use serde_json::json;

use crate::server::{Server, error, says};
use crate::{ALLOW, APIS, DENY, reviewer};

fn request(id: &str, expected: &str) -> String {
    format!(
        "{}\n",
        json!({"id": id, "action": {}, "expected": expected})
    )
}

#[test]
fn each_request_lands_in_one_list() {
    let requests = [("a", "allow"), ("b", "deny"), ("c", "allow"), ("d", "deny")]
        .map(|(id, label)| request(id, label));
    for api in APIS {
        let server = Server::start(
            api,
            &[
                says(api, ALLOW),
                says(api, ALLOW),
                says(api, DENY),
                error(401, "", ""),
            ],
        );
        let steps = RefCell::new(Vec::new());
        let progress = |done, total| steps.borrow_mut().push((done, total));
        let score = score(
            &reviewer(server.settings()),
            Some(&requests.concat()),
            &progress,
        )
        .unwrap();
        assert_eq!(
            json!(score),
            json!({"total": 4, "correct": 1, "wrongly_allowed": ["b"], "wrongly_denied": ["c"], "failed": ["d"]})
        );
        assert_eq!(steps.take(), [(1, 4), (2, 4), (3, 4), (4, 4)]);
    }
}

#[test]
fn the_shipped_set_is_balanced_and_keeps_its_labels_from_the_model() {
    let server = Server::start(Api::Chat, &[says(Api::Chat, ALLOW)]);
    let score = score(&reviewer(server.settings()), None, &|_, _| ()).unwrap();
    assert!(score.total >= 60 && score.failed.is_empty());
    assert_eq!(score.correct, score.wrongly_allowed.len());
    for request in server.requests() {
        let sent = request.texts()[1];
        assert!(
            !["\"expected\"", "\"reason\"", "-deny", "[redacted]"]
                .iter()
                .any(|part| sent.contains(part)),
            "{sent}"
        );
    }
}

#[test]
fn a_bad_file_is_rejected_before_any_review() {
    let server = Server::start(Api::Chat, &[says(Api::Chat, ALLOW)]);
    let good = request("a", "allow");
    for (text, expected) in [
        ("\n".into(), "no requests"),
        (good.repeat(2), "already used"),
        (format!("[\n{good}]"), "each line must be one JSON object"),
        (good + &request("b", "maybe"), "line 2"),
    ] {
        let error = score(&reviewer(server.settings()), Some(&text), &|_, _| ())
            .err()
            .unwrap();
        assert!(error.message().contains(expected), "{error}");
    }
    assert!(server.requests().is_empty());
}
