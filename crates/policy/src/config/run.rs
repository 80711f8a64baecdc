//! The keys on harnesses.

use std::str::FromStr;

use super::Choice;
use crate::harness::{Harness, Mechanism};

impl Choice for Harness {
    const ALL: &[(&str, Self)] = &[("codex", Self::Codex), ("claude", Self::Claude)];
}

impl Choice for Mechanism {
    const ALL: &[(&str, Self)] = &[
        ("broker", Self::Broker),
        ("executor", Self::Executor),
        ("prefix", Self::Prefix),
        ("native-profile", Self::NativeProfile),
    ];
}

impl Harness {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        self.spelling()
    }
}

impl FromStr for Harness {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}

impl FromStr for Mechanism {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::choose(word)
    }
}
