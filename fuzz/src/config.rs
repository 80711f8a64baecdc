//! Configuration, requirements and task files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::{Context, Error, Source};
use ringfence_policy::task::{NetworkAccess, Task};
use ringfence_policy::{Access, Flags, Kind, Policy, PolicyVariant, Sources};

use crate::Check;
use crate::text::{assert_one_line, assert_showable};

pub const USER: &str = "home/.config/ringfence/config.toml";
const PROJECT: &str = "work/.ringfence/config.toml";
const REQUIREMENTS: &str = "system/requirements.toml";
const PLACES: [&str; 8] = [
    "home/a",
    "home/.ssh/id",
    "work/a",
    "work/a/b",
    "work/.git/hooks/a",
    "out/a",
    USER,
    PROJECT,
];

/// A home, a workspace and the administrator's files, all in one directory.
pub struct ConfigFixture(pub PathBuf);

impl ConfigFixture {
    pub fn new(root: &Path) -> Self {
        for dir in [
            "system",
            "home/.config/ringfence",
            "home/.ssh",
            "work/.git",
            "work/.ringfence",
            "out",
        ] {
            fs::create_dir_all(root.join(dir)).unwrap();
        }
        Self(root.to_owned())
    }

    /// Resolves the policy while `file` has this content, and checks that all messages are printable.
    pub fn policy_with(&self, file: &str, content: &[u8]) -> Result<Policy, Error> {
        let variables = [
            ("HOME", self.0.join("home").into()),
            ("A", "1".into()),
            ("A_TOKEN", "2".into()),
        ];
        let context = Context {
            current_dir: self.0.join("work"),
            variables: variables.map(|(name, value)| (name.into(), value)).into(),
            platform: ringfence_policy::HOST,
            account_home: None,
            system_dir: self.0.join("system"),
        };
        fs::write(self.0.join(file), content).unwrap();
        let sources = Sources::load(&Flags::default(), &context);
        fs::remove_file(self.0.join(file)).unwrap();
        let policy = sources.and_then(|sources| sources.policy(&[], PolicyVariant::Usual));
        match &policy {
            Ok(policy) => {
                for warning in &policy.warnings {
                    assert_one_line(warning);
                }
            }
            Err(error) => assert_showable(error),
        }
        policy
    }

    fn access(&self, policy: &Policy, place: &str) -> Access {
        let rule = policy.rules.verdict(&self.0.join(place));
        if rule.kind == Kind::Private {
            Access::Deny
        } else {
            rule.access
        }
    }
}

/// Takes the input for the user's file, and then for the requirements.
pub fn user(dir: &Path) -> Check {
    let fixture = ConfigFixture::new(dir);
    Box::new(move |input| {
        for file in [USER, REQUIREMENTS] {
            if let Ok(policy) = fixture.policy_with(file, input) {
                assert!(policy.full_access || fixture.access(&policy, file) != Access::Write);
            }
        }
    })
}

/// A project that is not trusted widens nothing.
pub fn project(dir: &Path) -> Check {
    let fixture = ConfigFixture::new(dir);
    let usual = fixture.policy_with(PROJECT, b"").unwrap();
    Box::new(move |input| {
        let Ok(policy) = fixture.policy_with(PROJECT, input) else {
            return;
        };
        for place in PLACES {
            assert!(
                fixture.access(&policy, place) <= fixture.access(&usual, place),
                "{place}"
            );
        }
        assert!(!policy.full_access && !policy.network.value && policy.all_sockets.is_none());
        assert!(policy.published.is_empty() && policy.git.value == usual.git.value);
        assert!(
            policy
                .filter
                .iter()
                .all(|filter| filter.allow.is_empty() && filter.credentials.is_empty())
        );
        assert!(
            policy
                .variables
                .iter()
                .all(|(name, value)| usual.variables.get(name) == Some(value))
        );
    })
}

/// A task that asks for the network or a secret needs trust.
pub fn task(input: &[u8]) {
    let source = Source {
        path: "task.toml".into(),
        text: String::from_utf8_lossy(input).into(),
    };
    match Task::parse(&Arc::new(source)) {
        Ok(task) => {
            let is_offline = [&task.setup, &task.agent]
                .iter()
                .all(|phase| phase.network == NetworkAccess::Nothing);
            assert!(!task.privileges.is_empty() || (is_offline && task.secrets.is_empty()));
            for power in &task.privileges {
                assert_one_line(&power.value);
            }
        }
        Err(error) => assert_showable(&error),
    }
}
