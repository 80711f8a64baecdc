//! What commands would gain if the project's files were trusted.
//!
//! The policy is resolved with and without trust, for several command lines, and the results are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ringfence_approval::Rules;
use ringfence_base::Error;
use ringfence_base::text::{escaped, quoted};
use ringfence_policy::task::Task;
use ringfence_policy::{Flags, Mode, Policy, Sources};
use ringfence_run::RunContext;

use super::privileges;

const MAX_PROFILES: usize = 16;
const UNKNOWN: &str = "UNKNOWN, so read the files above";

/// One way to start Ringfence.
struct Invocation {
    /// What the user would add to the command line, with a space before each word. Empty for the plain one.
    words: String,
    flags: Flags,
}

impl Invocation {
    fn with(&self, words: &str, change: impl FnOnce(&mut Flags)) -> Self {
        let mut flags = self.flags.clone();
        change(&mut flags);
        Self {
            words: format!("{}{words}", self.words),
            flags,
        }
    }
}

/// A setting may take effect only under some flag or subcommand, so those are tried too, the plainest first.
fn invocations(flags: &Flags, profiles: &[String]) -> Vec<Invocation> {
    let plain = Invocation {
        words: String::new(),
        flags: flags.clone(),
    };
    let mut selections = vec![plain.with(" -s workspace-write", |flags| {
        flags.mode = Some(Mode::WorkspaceWrite)
    })];
    for name in profiles.iter().take(MAX_PROFILES) {
        selections.push(plain.with(&format!(" -P {}", quoted(name)), |flags| {
            flags.profile = Some(name.clone())
        }));
    }
    selections.insert(0, plain);

    let mut all = Vec::new();
    for selection in selections {
        let as_server = selection.with(" mcp", |flags| flags.asks_by_default = true);
        let with_network = selection.with(" --net", |flags| flags.network = true);
        all.extend([selection, as_server, with_network]);
    }
    all
}

/// Reads the files anew under `flags`, and fails unless they are those that the user is `shown`.
fn reload(shown: &Sources, flags: &Flags) -> Result<Sources, Error> {
    let mut sources = Sources::load(flags, &shown.context)?;
    if sources.project_digest() != shown.project_digest() {
        return Err(Error::new("the project's files are changing; try again"));
    }
    // The user has not agreed yet, so no rules file of the project may be evaluated.
    sources.retain_project_rule_files(|file| !Rules::needs_trust(file));
    Ok(sources)
}

fn untrusted_policy(shown: &Sources, flags: &Flags) -> Result<Arc<Policy>, Error> {
    Ok(RunContext::of(reload(shown, flags)?, Vec::new())?.policy)
}

fn trusted_policy(shown: &Sources, flags: &Flags) -> Result<Arc<Policy>, Error> {
    let mut sources = reload(shown, flags)?;
    sources.trust_project();
    Ok(RunContext::of(sources, Vec::new())?.policy)
}

/// Each gain, with the [words](Invocation::words) under which it applies.
type Gains = BTreeMap<String, String>;

fn policy_gains(project: &Sources, flags: &Flags, profiles: &[String]) -> Result<Gains, Error> {
    let mut gains = Gains::new();
    let plain_policy = untrusted_policy(project, flags)?;
    for Invocation { words, flags } in invocations(flags, profiles) {
        let before = untrusted_policy(project, &flags);
        let after = trusted_policy(project, &flags);
        let lines = match (before, after) {
            (_, Err(error)) if words.is_empty() => return Err(error),
            // This invocation fails in the same way with and without trust, so it gains nothing.
            (Err(before), Err(after)) if before.message() == after.message() => continue,
            (_, Err(error)) => vec![format!("{UNKNOWN}: {}", error.message())],
            (Ok(before), Ok(after)) => privileges::gained(&before, &after, &project.context),
            (Err(_), Ok(after)) => privileges::gained(&plain_policy, &after, &project.context),
        };
        for line in lines {
            gains.entry(line).or_insert_with(|| words.clone());
        }
    }
    Ok(gains)
}

/// A line for each gain. `project` holds the files that the user is shown.
pub fn lines(project: &Sources, flags: &Flags) -> Result<Vec<String>, Error> {
    let profiles = project.project_profiles();
    let mut gains = policy_gains(project, flags, &profiles)?;
    for file in project.project_files() {
        if file
            .path
            .extension()
            .is_none_or(|extension| extension != "rules")
        {
            continue;
        }
        let path = escaped(&file.path);
        gains.insert(
            format!("skip the questions that {path} allows"),
            String::new(),
        );
        if Rules::needs_trust(file) {
            gains.insert(
                format!("{UNKNOWN}: {path} computes its rules"),
                String::new(),
            );
        }
    }
    for file in project.project_tasks() {
        for privilege in Task::parse(file)?.privileges {
            gains.insert(
                format!("{}  ({})", privilege.value, privilege.origin),
                " task".to_owned(),
            );
        }
    }
    if profiles.len() > MAX_PROFILES {
        gains.insert(
            format!("{UNKNOWN}: there are too many profiles"),
            String::new(),
        );
    }

    let by_invocation: BTreeSet<_> = gains
        .into_iter()
        .map(|(line, words)| (words, line))
        .collect();
    let mut lines = Vec::new();
    for (words, line) in by_invocation {
        if words.is_empty() {
            lines.push(line);
        } else {
            lines.push(format!("{line}  (with{words})"));
        }
    }
    Ok(lines)
}
