//! What comes back from a model: an answer to a request, the verdict of a review, and a task's changes.

use std::path::{Component, Path};

use ringfence_reviewer::Api;
use ringfence_reviewer::answer::{Answer, parse};
use ringfence_workflows::review::{Decision, Verdict};
use ringfence_workflows::task::Entry;
use serde_json::Value;

use crate::fields;
use crate::text::{assert_one_line, assert_printable, assert_showable};

/// The one JSON value from the first brace after any reasoning.
fn object_in(text: &str) -> Value {
    let said = text
        .trim_start()
        .strip_prefix("<think>")
        .map_or(text, |rest| rest.split_once("</think>").unwrap().1);
    let mut values =
        serde_json::Deserializer::from_str(&said[said.find('{').unwrap()..]).into_iter();
    values.next().unwrap().unwrap_or_default()
}

fn allows(text: &str) -> bool {
    matches!(parse(text), Ok(Answer::Decision { allow: true, .. }))
}

/// Only the word `allow` allows, and nothing that is put around a denial does.
pub fn answer(input: &[u8]) {
    let reply = serde_json::from_slice(input).unwrap_or_default();
    let said = [Api::Responses, Api::Chat, Api::Messages]
        .into_iter()
        .filter_map(|api| api.text(&reply).ok());
    for text in said.chain([String::from_utf8_lossy(input).into()]) {
        if allows(&text) {
            // A `Value` cannot hold all that a field which is passed over may.
            let object = object_in(&text);
            assert!(object.is_null() || object["outcome"] == "allow");
        }
        assert!(!allows(&format!(r#"{text}{{"outcome":"deny"}}"#)));
        assert!(!allows(&format!(r#"{{"outcome":"deny"}}{text}"#)));
        assert!(!allows(&format!(
            r#"{{"outcome":"deny","rationale":"{text}"}}"#
        )));
    }
}

fn assert_inside(path: &Path) {
    assert!(
        path != ""
            && path
                .components()
                .all(|part| matches!(part, Component::Normal(_))),
        "{path:?}"
    );
}

pub fn verdict(input: &[u8]) {
    let verdict = match Verdict::parse(&String::from_utf8_lossy(input), "/top") {
        Ok(verdict) => verdict,
        Err(error) => return assert_showable(&error),
    };
    assert_printable(&verdict.summary);
    for finding in verdict.findings {
        assert!(verdict.decision != Decision::Approve || !finding.severity.blocks());
        assert_inside(finding.file.as_ref());
        assert_one_line(&finding.title);
        assert_printable(&finding.detail);
    }
}

/// Takes the input for git's list of changes, and then for two names in such a list.
pub fn patch(input: &[u8]) {
    let mut rest = input;
    while let Ok(Some(entry)) = Entry::take(&mut rest).inspect_err(assert_showable) {
        if let Some(from) = &entry.from {
            assert_inside(from);
        }
        assert_inside(&entry.path);
    }
    let [old, new, _] = fields(input, 0);
    let list = [b":100644 100755 0 0 R90", old, new, b"", b"diff"].join(&0);
    let mut rest = &list[..];
    if let Ok(entry) = Entry::take(&mut rest) {
        let Entry {
            path,
            from,
            status,
            modes,
        } = entry.unwrap();
        assert_eq!(
            [from.unwrap(), path].map(|path| path.into_os_string().into_encoded_bytes()),
            [old, new]
        );
        assert_eq!((status, modes), ("renamed", ["100644", "100755"]));
        assert_eq!(
            (Entry::take(&mut rest).unwrap(), rest),
            (None, &b"diff"[..])
        );
    }
}
