//! Loading rules files, hostile ones too.

mod common;

use common::{argv, load, source};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ringfence_rules::{Decision, FileTrust, Rules};

#[test]
fn an_untrusted_file_only_restricts() {
    let text = "prefix_rule(['a'])\nprefix_rule(['b'], 'prompt')\nhost_executable('b', [])\n\
        network_rule('a.test', 'http', 'allow')\nnetwork_rule('B.test.:80', 'https', 'deny')";
    let mut rules = Rules::default();
    rules.load(&source(text), FileTrust::Untrusted).unwrap();
    assert!(rules.check(&argv(&["a"]), true).get("decision").is_none());
    assert_eq!(rules.check(&argv(&["/x/b"]), true)["decision"], "prompt");
    let [rule] = rules.network() else {
        panic!("{:?}", rules.network())
    };
    assert_eq!(
        (&*rule.host, rule.decision),
        ("b.test", Decision::Forbidden)
    );
    assert_eq!(rule.origin.to_string(), "test.rules:5");
    assert!(
        rules
            .load(
                &source("prefix_rule(['a'], match = ['b'])"),
                FileTrust::Untrusted
            )
            .is_err()
    );
}

#[test]
fn an_untrusted_file_may_spell_its_literals_in_any_way() {
    let text = "# a comment\nprefix_rule(\n  pattern = [r'a', [\"b\", '''c'''],],\n  decision = ('prompt'),\n  \
        match = ['a b', ['a', 'c']],\n); prefix_rule(['d'], 'forbidden')\n";
    assert!(!Rules::needs_trust(&source(text)));
    let mut rules = Rules::default();
    rules.load(&source(text), FileTrust::Untrusted).unwrap();
    let trusted = load(text).unwrap();
    for (words, decision) in [(["a", "c"], "prompt"), (["d", "e"], "forbidden")] {
        let report = rules.check(&argv(&words), true);
        assert_eq!(report["decision"], decision);
        assert_eq!(report, trusted.check(&argv(&words), true));
    }
}

#[test]
fn an_untrusted_file_may_hold_only_literal_calls() {
    for (text, column) in [
        ("x = ['a']", 1),
        ("def f(): pass", 1),
        ("for x in ['a']: prefix_rule([x])", 1),
        ("if True: prefix_rule(['a'])", 1),
        ("len('a')", 1),
        ("'a'.upper()", 1),
        ("[prefix_rule(['a'])]", 1),
        ("prefix_rule(['a'] + ['b'])", 13),
        ("prefix_rule([x for x in ['a']])", 13),
        ("prefix_rule('a b'.split())", 13),
        ("prefix_rule([f'a'])", 14),
        ("prefix_rule([['a', str(1)]])", 20),
        (
            "prefix_rule(['a'], decision = 'prompt' if 1 else 'allow')",
            31,
        ),
    ] {
        let file = source(&format!("prefix_rule(['z'], 'prompt')\n{text}\n"));
        let mut rules = Rules::default();
        let error = rules
            .load(&file, FileTrust::Untrusted)
            .unwrap_err()
            .to_string();
        for part in [
            "only literal calls",
            "`ringfence trust`",
            &format!("test.rules:2:{column}\n"),
        ] {
            assert!(error.contains(part), "no {part:?} in {error}");
        }
        assert!(!rules.restricts(), "{text}");
        assert!(Rules::needs_trust(&file), "{text}");
        rules.load(&file, FileTrust::Full).unwrap();
    }
}

#[test]
fn an_untrusted_file_is_refused_before_any_of_it_runs() {
    let file = source("prefix_rule([])\nrange(9000000000000000000)");
    let error = Rules::default()
        .load(&file, FileTrust::Untrusted)
        .unwrap_err();
    assert!(
        error.message().contains("`range` is not a rule function"),
        "{error}"
    );
}

#[test]
fn trust_is_not_offered_for_a_mistake() {
    for text in [
        "prefix_rule(['a']",
        "prefix_rule([1])",
        "prefix_rule(decision = 'prompt', ['a'])",
    ] {
        let error = Rules::default()
            .load(&source(text), FileTrust::Untrusted)
            .unwrap_err();
        assert_eq!(error.to_string(), load(text).unwrap_err().to_string());
        assert!(!Rules::needs_trust(&source(text)));
    }
}

#[test]
fn a_file_may_be_evaluated_and_yet_only_restrict() {
    let file = source("for x, d in [('a', 'allow'), ('b', 'prompt')]: prefix_rule([x], d)");
    let mut rules = Rules::default();
    rules.load(&file, FileTrust::RestrictOnly).unwrap();
    assert!(rules.check(&argv(&["a"]), true).get("decision").is_none());
    assert_eq!(rules.check(&argv(&["b"]), true)["decision"], "prompt");
}

#[test]
fn a_file_that_fails_adds_nothing_and_the_error_names_the_place() {
    let mut rules = Rules::default();
    let error = rules
        .load(
            &source("prefix_rule(['a'], 'prompt')\nx = [nope]\n"),
            FileTrust::Full,
        )
        .unwrap_err();
    assert!(error.to_string().contains("test.rules:2:6"), "{error}");
    assert!(!rules.restricts());
}

#[test]
fn reads_a_file_written_on_windows() {
    assert!(
        load("\u{feff}# c\r\nif True:\r\n\r\n  prefix_rule(['a'], \\\r\n 'prompt')\r\n")
            .unwrap()
            .restricts()
    );
}

#[test]
fn reads_ten_thousand_rules() {
    load(&"prefix_rule(pattern = ['git', 'push', 'origin'], decision = 'allow')\n".repeat(10_000))
        .unwrap();
}

#[test]
fn time_memory_and_depth_are_bounded() {
    for (text, expected) in [
        ("[".repeat(10_000), "nested"),
        ("-".repeat(10_000), "nested"),
        ("not ".repeat(10_000), "nested"),
        (format!("x{}", "[0]".repeat(10_000)), "nested"),
        ("1 if 1 else ".repeat(10_000), "nested"),
        ("#".repeat(5 << 20), "larger"),
        ("def f(): f()\nf()".into(), "deep"),
        ("a = []\na.append(a)\na == a".into(), "deep"),
        ("range(9000000000000000000)".into(), "steps"),
        ("a = 'a'\nfor i in range(99): a += a".into(), "steps"),
        ("a = [1]\nfor i in range(99): a += a".into(), "steps"),
        (
            "a = 'aa'\nfor i in range(99): a = a.replace('a', a)".into(),
            "steps",
        ),
        (
            "a = range(9999)\nfor i in a:\n for j in a: pass".into(),
            "steps",
        ),
    ] {
        let error = load(&text).unwrap_err();
        assert!(
            error.message().contains(expected),
            "{text:.60}: {}",
            error.message()
        );
    }
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "prefix_rule(", "['a']", "x", "x = ", "def f(x):", "f(", "for x in ", " if ", " else ", "\n", "\n  ",
    "(", ")", "[", "]", "{", "}", ":", ",", "'", "\"\"\"", "f'{x}'", "r'", "\\", "\\u", "é", "\x1b", "\r",
    "#", "+", "-", "%", "1", ".split(", "\u{feff}",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 5000, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_text_is_read_or_refused_in_printable_words(pieces in prop::collection::vec(select(PIECES), 0..12)) {
        if let Err(error) = Rules::default().load(&source(&pieces.concat()), FileTrust::Untrusted) {
            prop_assert!(!error.to_string().contains('\x1b'));
        }
        if let Err(error) = load(&pieces.concat()) {
            prop_assert!(!error.to_string().contains('\x1b'));
        }
    }
}
