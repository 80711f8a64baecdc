//! Which settings files get a copy, and whose tokens are used.

use super::*;
use crate::Platform;

const NPMRC: &str = "a=b\n//example.com/:_authToken=made-up-token\n";

fn with_npmrc() -> Machine {
    let mut machine = Machine::new();
    machine.flags.allow_hosts.push("example.com".to_owned());
    machine.write("home/.npmrc", NPMRC);
    machine
}

/// How many copies and how many tokens there are.
fn served(policy: &Policy) -> (usize, usize) {
    (
        policy.rules.copies().count(),
        policy.filter.as_ref().unwrap().tokens.len(),
    )
}

#[test]
fn a_denial_from_any_layer_takes_away_the_copy_and_the_token() {
    assert_eq!(served(&with_npmrc().policy()), (1, 1));
    for (file, text) in [
        (USER, profile("'~/.npmrc' = 'deny'")),
        (PROJECT, profile("'~' = 'deny'")),
        (PROJECT, profile("'~/.npm*' = 'deny'")),
        (
            REQUIREMENTS,
            "permissions.filesystem.deny_read = ['~/.npmrc']".to_owned(),
        ),
    ] {
        assert_eq!(
            served(&with_npmrc().write(file, &text).policy()),
            (0, 0),
            "{file}: {text}"
        );
    }
}

#[test]
fn no_token_comes_from_a_home_directory_that_the_user_has_moved_away_from() {
    let machine = with_npmrc();
    fs::rename(
        machine.root.join("home/.npmrc"),
        machine.root.join("out/.npmrc"),
    )
    .unwrap();
    fs::create_dir(machine.root.join("out/.m2")).unwrap();
    machine.write(
        "out/.m2/settings.xml",
        "<settings><url>https://me:made-up@example.com</url></settings>",
    );
    let mut sources = machine.sources().unwrap();
    sources.context.account_home = Some(machine.root.join("out"));
    let policy = sources.policy(&[], PolicyVariant::Usual).unwrap();
    assert_eq!(machine.access_under(&policy, "out/.npmrc"), Deny);
    assert!(
        policy
            .rules
            .copy_at(&machine.root.join("out/.m2/settings.xml"))
            .is_some()
    );
    assert_eq!(served(&policy), (1, 0));
}

#[test]
fn on_macos_a_file_with_a_secret_is_hidden_with_a_warning() {
    for (text, access, warnings) in [(NPMRC, Deny, 1), ("a=b", Read, 0)] {
        let machine = with_npmrc();
        let mut sources = machine.write("home/.npmrc", text).sources().unwrap();
        sources.context.platform = Platform::MacOs;
        let policy = sources.policy(&[], PolicyVariant::Usual).unwrap();
        assert_eq!(machine.access_under(&policy, "home/.npmrc"), access);
        assert_eq!(
            policy
                .warnings
                .iter()
                .filter(|warning| warning.contains(".npmrc is hidden"))
                .count(),
            warnings
        );
        assert_eq!(served(&policy), (0, 0));
    }
}
