//! Command rules: reads Codex's `.rules` files, and decides which of them a command line matches.
//!
//! `load` reads a file with the help of `starlark`. `judge` compares the rules with every command that `shell`
//! finds in a command line.
//!
//! This crate is internal to Ringfence and has no stable interface.

#![forbid(unsafe_code)]

mod check;
mod escapes;
mod judge;
mod load;
mod read_only;
mod rule;
mod shell;
mod split;
mod starlark;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use judge::Judgement;
use ringfence_base::Origin;
pub use ringfence_policy::FileTrust;
use rule::PrefixRule;
pub use rule::{Decision, NetworkRule};

/// The rules of all files and requirements together.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    prefixes: Vec<PrefixRule>,
    network: Vec<NetworkRule>,
    /// For a program's name, the only paths that count as that program.
    executables: BTreeMap<String, Vec<PathBuf>>,
}

impl Rules {
    /// A rule of the administrator's requirements. Each position lists its alternatives.
    /// Nothing in a file can weaken it.
    pub fn require(
        &mut self,
        pattern: Vec<Vec<String>>,
        decision: Decision,
        justification: Option<String>,
        origin: Origin,
    ) {
        self.prefixes.push(PrefixRule {
            pattern,
            decision,
            justification,
            origin,
            required: true,
        });
    }

    /// Whether any prefix rule is `Prompt` or stricter.
    pub fn restricts(&self) -> bool {
        self.prefixes
            .iter()
            .any(|rule| rule.decision > Decision::Allow)
    }

    pub fn network(&self) -> &[NetworkRule] {
        &self.network
    }
}
