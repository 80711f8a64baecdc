use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::*;

fn denial(path: String, rule: String, topic: Option<&str>) -> Denial {
    let reason = Reason::built_in(&rule, Some(Remedy::Write(path.clone().into()))).because(&path);
    Denial::new(Operation::Create, path, reason).with_topic(topic.map(Into::into))
}

/// Each has a path, a rule, a reason and a remedy of its own.
fn flood(name: &str, topic: Option<&str>) -> impl Iterator<Item = Denial> {
    (0..3000).map(move |n| denial(format!("{name}{n}"), format!("{name} rule {n}"), topic))
}

#[test]
fn every_topic_outlasts_floods_of_every_sort_and_each_denial_is_counted() {
    let topics: Vec<_> = (0..20).map(|n| format!("topic {n}")).collect();
    for (mut sample, most) in [(Sample::for_report(), 3020), (Sample::for_log(), 144)] {
        let routine = flood("routine", None).map(|denial| Denial {
            routine: true,
            ..denial
        });
        let wanted = topics
            .iter()
            .map(|topic| denial(topic.clone(), "rule".into(), Some(topic)));
        let before = routine
            .chain(flood("plain", None))
            .chain(flood("important", Some("noise")));
        for denial in before.chain(wanted).chain(flood("later", None)) {
            sample.add(&denial);
        }
        let (kept, omitted) = sample.take();
        assert_eq!((kept.len(), kept.len() as u64 + omitted), (most, 12_020));
        let Summary {
            explained,
            mentioned,
            ..
        } = Summary::of(&kept, true);
        assert_eq!((explained.len(), mentioned.len()), (5, 16));
        for topic in &topics {
            assert!(
                explained
                    .iter()
                    .chain(&mentioned)
                    .any(|group| group.first.path == *topic),
                "{topic}"
            );
        }
    }
}

#[test]
fn a_flood_under_one_rule_leaves_room_for_another_rule() {
    let mut sample = Sample::for_report();
    for n in 0..3000 {
        sample.add(&denial(
            format!("noise{n}"),
            if n % 1500 == 20 {
                n.to_string()
            } else {
                "a".into()
            },
            None,
        ));
    }
    let (kept, _) = sample.take();
    let shown: Vec<_> = Summary::of(&kept, true)
        .explained
        .iter()
        .map(Group::headline)
        .collect();
    assert_eq!(
        [&shown[0], &shown[4]],
        ["create noise20", "create noise1520"]
    );
}

#[test]
fn one_path_refused_for_two_reasons_has_two_entries() {
    let mut sample = Sample::for_log();
    let first = denial("config".into(), "rule".into(), None);
    let second = Denial {
        reason: first.reason.clone().because("another key"),
        ..first.clone()
    };
    assert_eq!(
        [&first, &second, &first].map(|denial| sample.add(denial)),
        [true, true, false]
    );
    assert_eq!(
        sample
            .take()
            .0
            .iter()
            .map(|denial| denial.count)
            .collect::<Vec<_>>(),
        [2, 1]
    );
}

#[test]
fn a_command_cannot_choose_the_topic_of_a_git_file() {
    let of = |path: &str| topic::of_git_file(path.as_ref(), Some(Path::new("/w/.git")));
    assert_eq!(of("/w/.git/hooks/pre-push"), "git's pre-push hook");
    assert_eq!(of("/w/.git/hooks/a/b"), of("/w/.git/hooks"));
    assert_eq!(
        of("/w/a/.git/hooks/pre-push"),
        of("/w/.git/modules/b/hooks/pre-push")
    );
    assert_ne!(of("/w/a/.git/hooks/pre-push"), of("/w/.git/hooks/pre-push"));
    assert_ne!(of("/w/.git/config"), of("/w/.git/a"));
}

#[test]
fn a_denial_of_version_1_opens_and_is_written_as_it_was() {
    let text = r#"{"operation":"read","path":"/a","rule":"r","origin":"o","why":null,"allow_with":null,"routine":false,"count":2}"#;
    assert_eq!(
        serde_json::to_string(&serde_json::from_str::<DenialJson>(text).unwrap()).unwrap(),
        text
    );
}

fn git_guard_denial() -> Denial {
    let remedy = Remedy::Write(OsStr::from_bytes(b"/a b\xff").into());
    let reason = Reason::git_guard("w", Some(remedy));
    Denial::new(Operation::Create, "/p".into(), reason).with_topic(Some("t".into()))
}

#[test]
fn a_denial_is_reported_with_only_the_documented_fields() {
    assert_eq!(
        serde_json::to_string(&git_guard_denial()).unwrap(),
        r#"{"operation":"create","path":"/p","rule":"git guard","origin":"built-in","why":"w","allow_with":"--write $'/a b\\xff'","routine":false,"topic":"t","count":1}"#
    );
}

#[test]
fn a_denial_keeps_its_types_between_processes() {
    #[derive(Serialize, Deserialize)]
    struct Message(#[serde(with = "wire::TypedDenials")] Vec<Denial>);

    let sent = serde_json::to_string(&Message(vec![git_guard_denial()])).unwrap();
    let Message(received) = serde_json::from_str(&sent).unwrap();
    assert_eq!(received, [git_guard_denial()]);
}
