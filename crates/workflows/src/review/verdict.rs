//! The schema of a reviewer's answer, and the checks that an answer must pass.

use ringfence_base::Error;
use ringfence_base::text::escaped;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::prose::printable;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_FINDINGS: usize = 100;
const MAX_TITLE_BYTES: usize = 500;
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Approve,
    RequestChanges,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Critical,
    High,
    Medium,
    Low,
}

/// `file` is as the model wrote it; the other texts are escaped, but for their line breaks.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finding {
    pub file: String,
    pub line: Option<u32>,
    pub severity: Severity,
    pub title: String,
    pub detail: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    #[serde(rename = "verdict")]
    pub decision: Decision,
    pub summary: String,
    pub findings: Vec<Finding>,
    /// The model approved, in spite of a finding that blocks.
    #[serde(skip)]
    pub is_overruled: bool,
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::RequestChanges => "request-changes",
        }
    }
}

impl Severity {
    pub const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Medium, Self::Low];

    pub fn name(self) -> &'static str {
        ["critical", "high", "medium", "low"][self as usize]
    }

    /// Whether a finding of this severity rules out approval.
    pub fn blocks(self) -> bool {
        self <= Self::High
    }
}

/// The JSON schema of an answer. The providers' strict modes need every property to be required and no other to be
/// allowed, and know few keywords.
pub fn schema() -> Value {
    let object = |properties: Value| {
        let required: Vec<_> = properties
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys().cloned())
            .collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    };
    let finding = object(json!({
        "file": { "type": "string", "description": "The path from the top of the repository." },
        "line": { "type": ["integer", "null"], "description": "Counted from 1, or null for the whole file." },
        "severity": { "type": "string", "enum": Severity::ALL },
        "title": { "type": "string", "description": "One short line." },
        "detail": { "type": "string", "description": "What goes wrong, when, and how to mend it." },
    }));
    object(json!({
        "verdict": { "type": "string", "enum": [Decision::Approve, Decision::RequestChanges] },
        "summary": { "type": "string", "description": "What the change does, and what you checked." },
        "findings": { "type": "array", "items": finding, "description": format!("At most {MAX_FINDINGS}.") },
    }))
}

/// The error for an answer that cannot be used.
pub fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(format!("the reviewer gave no valid verdict: {why}"))
        .help("run it again, or try another `--model`")
}

fn check_length(what: &str, text: &str, limit: usize) -> Result<(), Error> {
    if text.len() > limit {
        return Err(invalid(format_args!("{what} is longer than {limit} bytes")));
    }
    Ok(())
}

fn printable_within(what: &str, text: &str, limit: usize) -> Result<String, Error> {
    check_length(what, text, limit)?;
    Ok(printable(text))
}

impl Finding {
    /// Makes the path relative to the clone at `clone_root`, and escapes the texts.
    fn sanitize(&mut self, clone_root: &str) -> Result<(), Error> {
        check_length("a path", &self.file, MAX_PATH_BYTES)?;
        let within = self
            .file
            .strip_prefix(clone_root)
            .and_then(|rest| rest.strip_prefix('/'));
        self.file = within
            .or(self.file.strip_prefix("./"))
            .unwrap_or(&self.file)
            .to_owned();
        if self.file.contains('\0')
            || self
                .file
                .split('/')
                .any(|name| matches!(name, "" | "." | ".."))
        {
            return Err(invalid(format_args!(
                "`{}` is not a path in the repository",
                escaped(&self.file)
            )));
        }
        self.title = printable_within("a title", &self.title, MAX_TITLE_BYTES)?.replace('\n', " ");
        self.detail = printable_within("a finding", &self.detail, MAX_TEXT_BYTES)?;
        if self.title.is_empty() || self.line == Some(0) {
            return Err(invalid("a finding has no title, or is on line 0"));
        }
        Ok(())
    }
}

impl Verdict {
    /// `clone_root` is the clone's path. Whether the files and lines exist is left to the caller.
    pub fn parse(answer: &str, clone_root: &str) -> Result<Self, Error> {
        check_length("its answer", answer, MAX_ANSWER_BYTES)?;
        let answer = answer.trim();
        let fenced = answer
            .strip_prefix("```json")
            .and_then(|rest| rest.strip_suffix("```"));
        let answer = fenced.unwrap_or(answer).trim();
        if !answer.starts_with('{') {
            return Err(invalid(if answer.is_empty() {
                "it said nothing"
            } else {
                "its answer is not a JSON object"
            }));
        }
        let mut verdict: Self = serde_json::from_str(answer).map_err(|error| {
            invalid(escaped(
                error.to_string().chars().take(300).collect::<String>(),
            ))
        })?;
        if verdict.findings.len() > MAX_FINDINGS {
            return Err(invalid(format_args!(
                "it has more than {MAX_FINDINGS} findings"
            )));
        }
        verdict.summary = printable_within("the summary", &verdict.summary, MAX_TEXT_BYTES)?;
        for finding in &mut verdict.findings {
            finding.sanitize(clone_root)?;
        }
        verdict.findings.sort_by_key(|finding| finding.severity);
        let is_blocked = verdict
            .findings
            .iter()
            .any(|finding| finding.severity.blocks());
        if verdict.decision == Decision::Approve && is_blocked {
            verdict.decision = Decision::RequestChanges;
            verdict.is_overruled = true;
        }
        Ok(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with(field: &str, value: Value) -> Result<Verdict, Error> {
        let mut finding =
            json!({ "file": "a", "line": 1, "severity": "low", "title": "t", "detail": "" });
        finding[field] = value;
        Verdict::parse(
            &json!({ "verdict": "approve", "summary": "", "findings": [finding] }).to_string(),
            "/top",
        )
    }

    #[test]
    fn only_a_whole_answer_counts() {
        let good = r#"{"verdict":"approve","summary":"s","findings":[]}"#;
        for answer in [good, &format!("```json\n{good}\n```\n")] {
            assert_eq!(
                Verdict::parse(answer, "/top").unwrap().decision,
                Decision::Approve
            );
        }
        for answer in [
            "",
            "approve",
            r#"["approve","s",[]]"#,
            r#"{"verdict":"approve"}"#,
            &format!("The diff says: {good}"),
            &format!("{good}{good}"),
            &good.replace("approve", "APPROVE"),
            &good.replace('{', r#"{"verdict":"request-changes","#),
            &good.replace('{', r#"{"is_overruled":false,"#),
            &good.replace("[]", &"[".repeat(100_000)),
            &good.replace("\"s\"", &format!("\"{}\"", "s".repeat(20_000))),
        ] {
            assert!(Verdict::parse(answer, "/top").is_err(), "{answer}");
        }
    }

    #[test]
    fn a_finding_stays_in_the_repository_and_off_the_terminal() {
        for file in ["a/b", "./a/b", "/top/a/b"] {
            assert_eq!(
                parse_with("file", json!(file)).unwrap().findings[0].file,
                "a/b"
            );
        }
        for file in [
            "",
            "/etc/passwd",
            "/topmost/a",
            "../a",
            "a/../../b",
            "a//b",
            "a\0",
        ] {
            assert!(parse_with("file", json!(file)).is_err(), "{file}");
        }
        for line in [
            json!(0),
            json!(-1),
            json!(1.5),
            json!("1"),
            json!(1_u64 << 40),
        ] {
            assert!(parse_with("line", line).is_err());
        }
        assert_eq!(
            parse_with("title", json!("a\u{1b}[2J\nb"))
                .unwrap()
                .findings[0]
                .title,
            r"a\x1b[2J b"
        );
        assert_eq!(
            parse_with("detail", json!(r"\d+\\")).unwrap().findings[0].detail,
            r"\d+\\"
        );
    }

    #[test]
    fn a_blocking_finding_overrules_an_approval() {
        let decision = |severity| {
            parse_with("severity", json!(severity))
                .unwrap()
                .decision
                .name()
        };
        assert_eq!(
            Severity::ALL.map(decision),
            ["request-changes", "request-changes", "approve", "approve"]
        );
    }
}
