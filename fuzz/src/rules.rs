//! Rules files, and the search for commands in a script.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use ringfence_base::{Error, Source};
use ringfence_rules::{Decision, FileTrust, Judgement, Rules};

use crate::Check;
use crate::text::{assert_one_line, assert_showable};

fn loaded(text: &str, trust: FileTrust) -> Result<Rules, Error> {
    let mut rules = Rules::default();
    rules
        .load(
            &Arc::new(Source {
                path: "a.rules".into(),
                text: text.into(),
            }),
            trust,
        )
        .map(|()| rules)
}

/// What the rules say of `script`, if they restrict it.
fn decision(rules: &Rules, shell: &str, script: &str) -> Option<Decision> {
    match rules.judge(&[shell, "-c", script].map(String::from)) {
        Judgement::Restricted { decision, why, .. } => {
            assert_one_line(&why);
            Some(decision)
        }
        Judgement::Harmless | Judgement::Unmatched => None,
    }
}

/// Checks that a file that is loaded with `trust` allows nothing, and returns whether it loads.
fn check_only_restricts(text: &str, trust: FileTrust) -> bool {
    let rules = match loaded(text, trust) {
        Ok(rules) => rules,
        Err(error) => {
            assert_showable(&error);
            return false;
        }
    };
    let command = ["zap", "a"].map(String::from);
    assert!(!matches!(rules.judge(&command), Judgement::Harmless));
    assert!(
        rules
            .network()
            .iter()
            .all(|rule| rule.decision != Decision::Allow)
    );
    true
}

pub fn file(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    // An untrusted file is only parsed. The second load is the one that reaches the interpreter.
    let loads_untrusted = check_only_restricts(&text, FileTrust::Untrusted);
    let loads_evaluated = check_only_restricts(&text, FileTrust::RestrictOnly);
    if !loads_untrusted && !loads_evaluated {
        return;
    }
    // Nothing in a file may swallow or weaken a rule that follows it.
    match loaded(
        &format!("{text}\n\nprefix_rule(['zap'], decision = 'forbidden')\n"),
        FileTrust::Full,
    ) {
        Ok(_) if text.matches("prefix_rule").count() != text.matches("prefix_rule(").count() => {}
        Ok(_) if text.contains("def") => {}
        Ok(rules) => assert_eq!(decision(&rules, "bash", "zap a"), Some(Decision::Forbidden)),
        Err(error) => assert_showable(&error),
    }
}

/// Under it, a script that is not understood is restricted too.
fn forbidding_zap() -> Rules {
    loaded(
        "prefix_rule(['zap'], decision = 'forbidden')",
        FileTrust::Full,
    )
    .unwrap()
}

/// No script hides a command that comes before or after it.
pub fn shell(_: &Path) -> Check {
    let rules = forbidding_zap();
    Box::new(move |input| {
        let script = String::from_utf8_lossy(input);
        for shell in ["bash", "sh"] {
            if decision(&rules, shell, &script).is_none() {
                assert!(decision(&rules, shell, &format!("{script}\n\nzap\n")).is_some());
                assert!(decision(&rules, shell, &format!("zap\n{script}")).is_some());
            }
        }
    })
}

/// A script that passes has no `zap` in it once bash has parsed and printed it. Bash runs none of it.
pub fn against_bash(dir: &Path) -> Check {
    let (rules, dir) = (forbidding_zap(), dir.to_owned());
    Box::new(move |input| {
        let script = String::from_utf8_lossy(input);
        if decision(&rules, "bash", &script).is_some() {
            return;
        }
        std::fs::write(dir.join("script"), format!("#\n{script}\n\nzap\n")).unwrap();
        let mut bash = Command::new("/bin/bash");
        bash.env_clear().env("PATH", &dir).current_dir(&dir);
        let output = bash
            .args(["--pretty-print", "-r", "-n", "script"])
            .output()
            .unwrap();
        // What bash cannot parse, it does not run.
        if output.status.success() {
            let printed = String::from_utf8_lossy(&output.stdout);
            let before = printed
                .trim_end()
                .strip_suffix("\nzap")
                .or(printed.trim().strip_suffix("zap"));
            let before =
                before.unwrap_or_else(|| panic!("bash ends the script elsewhere: {printed}"));
            assert_ne!(
                decision(&rules, "bash", before),
                Some(Decision::Forbidden),
                "{printed}"
            );
        }
    })
}
