//! The table of the agents that Ringfence launches. It holds data only.
//!
//! The code for each agent is in `crates/harness/src/agents/`. These facts are here, below that crate, because
//! every policy hides the agents' files, even that of a plain `run`. As constants they join the built-in tables at
//! compile time, so they cost a launch nothing and no caller can forget to pass them in.

mod claude;
mod codex;

use crate::builtin::Row;
use crate::harness::Mechanism;

/// In order of preference, where the user names none.
pub(crate) const ALL: &[&AgentFacts] = &[&codex::FACTS, &claude::FACTS];

/// What is known of an agent without running it. Paths are relative to the home directory, unless stated.
pub struct AgentFacts {
    /// Its name in the configuration and on the command line, and that of its executable.
    pub name: &'static str,
    /// Its name in messages.
    pub title: &'static str,
    /// All that it supports.
    pub mechanisms: &'static [Mechanism],
    /// The one that `ringfence agent` uses.
    pub interactive_mechanism: Mechanism,
    /// Where it keeps its settings, sign-in and conversations.
    pub directory: &'static str,
    /// The variable that moves [`Self::directory`].
    pub directory_variable: &'static str,
    /// The name of a project's instructions for it.
    pub instruction_file: &'static str,
    /// The absolute paths of an administrator's settings for it. A change to one calls for a new probe.
    pub managed_files: &'static [&'static str],
    /// Hidden as credential stores.
    pub(crate) sign_in_files: &'static [&'static str],
    /// Hidden, but for the programs and skills in them.
    pub(crate) private_paths: &'static [Row],
    /// Each variable that moves one of the paths above, with that path.
    pub(crate) relocations: &'static [(&'static str, &'static str)],
    /// Variables that name further places with keys or conversations.
    pub(crate) secret_path_variables: &'static [&'static str],
    /// Read-only in every directory of a project, since it loads hooks, skills or servers from them.
    pub(crate) project_directories: &'static [&'static str],
    /// Read-only in the home directory and at the top of every writable root.
    pub(crate) protected_top_names: &'static [Row],
}

/// A constant slice of `$item`: `$before`, then the field `$field` of every agent, then `$after`.
macro_rules! with_agents {
    ($item:ty, $before:expr, $field:ident, $after:expr $(,)?) => {{
        use $crate::agents::{ALL, concatenate, total_length};
        const BEFORE: &[$item] = $before;
        const AFTER: &[$item] = $after;
        const PARTS: [&[$item]; ALL.len() + 2] = {
            let mut parts = [BEFORE; ALL.len() + 2];
            let mut index = 0;
            while index < ALL.len() {
                parts[index + 1] = ALL[index].$field;
                index += 1;
            }
            parts[ALL.len() + 1] = AFTER;
            parts
        };
        const JOINED: [$item; total_length(&PARTS)] = concatenate(&PARTS);
        &JOINED
    }};
}
pub(crate) use with_agents;

pub(crate) const fn total_length<T>(parts: &[&[T]]) -> usize {
    match parts {
        [] => 0,
        [first, rest @ ..] => first.len() + total_length(rest),
    }
}

/// `LENGTH` must be the parts' [`total_length`], and not zero.
pub(crate) const fn concatenate<T: Copy, const LENGTH: usize>(parts: &[&[T]]) -> [T; LENGTH] {
    let mut joined = [item_at(parts, 0); LENGTH];
    let mut index = 1;
    while index < LENGTH {
        joined[index] = item_at(parts, index);
        index += 1;
    }
    joined
}

const fn item_at<T: Copy>(parts: &[&[T]], mut index: usize) -> T {
    let mut part = 0;
    while index >= parts[part].len() {
        index -= parts[part].len();
        part += 1;
    }
    parts[part][index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agents_facts_agree_with_one_another() {
        for agent in ALL {
            assert!(agent.mechanisms.contains(&Mechanism::Broker));
            assert!(agent.mechanisms.contains(&agent.interactive_mechanism));
            let moved = (agent.directory_variable, agent.directory);
            assert!(agent.relocations.contains(&moved), "{}", agent.name);
        }
    }
}
