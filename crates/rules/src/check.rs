//! Matches one argument list as Codex does: word for word, with no shell analysis.

use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

use crate::{Decision, Rules};

impl Rules {
    /// The JSON of `codex execpolicy check`.
    pub fn check(&self, argv: &[String], resolve_host_executables: bool) -> Value {
        let Some((program, arguments)) = argv.split_first() else {
            return json!({ "matchedRules": [] });
        };
        let mut found = self.matches_as(program, arguments, None);
        if found.is_empty()
            && resolve_host_executables
            && let Some((name, path)) = self.resolve(program)
        {
            found = self.matches_as(&name, arguments, Some(&path));
        }
        let strictest = found.iter().map(|(decision, _)| *decision).max();
        let mut report =
            json!({ "matchedRules": Vec::from_iter(found.into_iter().map(|(_, entry)| entry)) });
        if let Some(decision) = strictest {
            report["decision"] = decision_name(decision).into();
        }
        report
    }

    /// Each rule that matches if the program is called `program`: its decision, and its entry in the JSON.
    fn matches_as(
        &self,
        program: &str,
        arguments: &[String],
        path: Option<&Path>,
    ) -> Vec<(Decision, Value)> {
        let mut found = Vec::new();
        for rule in self
            .prefixes
            .iter()
            .filter(|rule| rule.matches(program, arguments))
        {
            let words = std::iter::once(program).chain(arguments.iter().map(String::as_str));
            let prefix: Vec<_> = words.take(rule.pattern.len()).collect();
            let mut entry =
                json!({ "matchedPrefix": prefix, "decision": decision_name(rule.decision) });
            if let Some(path) = path {
                entry["resolvedProgram"] = path.to_string_lossy().into();
            }
            if let Some(justification) = &rule.justification {
                entry["justification"] = justification.as_str().into();
            }
            // Codex makes a rule of each alternative for the program, repeated ones too.
            let copies = rule
                .pattern
                .first()
                .map_or(1, |names| names.iter().filter(|n| *n == program).count());
            found.extend(std::iter::repeat_n(
                (rule.decision, json!({ "prefixRuleMatch": entry })),
                copies,
            ));
        }
        found
    }

    /// The name whose rules `program` falls back to, and its absolute path.
    pub(crate) fn resolve(&self, program: &str) -> Option<(String, PathBuf)> {
        let path = normalized(&std::path::absolute(program).ok()?);
        let name = path.file_name()?.to_str()?.to_owned();
        if self
            .executables
            .get(&name)
            .is_some_and(|paths| !paths.contains(&path))
        {
            return None;
        }
        Some((name, path))
    }
}

/// Resolves `.` and `..` by text alone, as Codex does.
pub(crate) fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}

fn decision_name(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Prompt | Decision::PromptUser => "prompt",
        Decision::Forbidden => "forbidden",
    }
}
