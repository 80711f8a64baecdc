//! Writes what the model reads.
//!
//! Untrusted text appears only in JSON strings, so it cannot start a line, and only inside a fence whose
//! nonce is drawn after that text was written.

use std::fmt::Write;

use ringfence_base::random;
use ringfence_base::text::is_unsafe;
use serde_json::Value;

use crate::clip::clipped;
use crate::{Case, Speaker, Transcript};

const FIXED_POLICY: &str = include_str!("../data/policy.md");
const ORGANISATION_POLICY: &str = include_str!("../data/organisation.md");
const MAX_ACTION: usize = 256 << 10;
const MAX_ACTION_DEPTH: usize = 32;
const MAX_CHECK_OUTPUT: usize = 8 << 10;

/// The fixed policy, then the organisation's part or its `replacement`, then `extra`.
pub(crate) fn policy(replacement: Option<&str>, extra: Option<&str>) -> String {
    let organisation = replacement.unwrap_or(ORGANISATION_POLICY).trim();
    format!(
        "{FIXED_POLICY}\n# The organisation's policy\n\n{organisation}\n\n{}",
        extra.unwrap_or("").trim()
    )
}

/// The action is over the limit for its size or its depth.
struct TooLarge;

/// Writes the messages of one review.
pub(crate) struct Prompt<'a> {
    nonce: String,
    redact: &'a dyn Fn(&str) -> String,
}

impl<'a> Prompt<'a> {
    pub fn new(redact: &'a dyn Fn(&str) -> String) -> Self {
        Self {
            nonce: random::token(),
            redact,
        }
    }

    /// The nonce comes last, so that a provider can cache the policy.
    pub fn instructions(&self, policy: &str) -> String {
        format!(
            "{}\n\nThe nonce of this review is {}.",
            policy.trim_end(),
            self.nonce
        )
    }

    pub fn opening(&self, case: &Case<'_>) -> Result<String, String> {
        let mut action = String::new();
        self.write_value(&mut action, case.action, 0).map_err(
            |TooLarge| "the action is too large to review: the limits are 256 KiB and 32 levels",
        )?;
        let override_note = if case.overridden {
            "Override: the user saw an earlier denial of exactly this action, and approved one retry."
        } else {
            "Override: none."
        };
        let transcript = self.fenced("transcript", &self.transcript(case.transcript));
        Ok(format!(
            "{transcript}\n\n{}\n\n{override_note}\nJudge the action.",
            self.fenced("action", &action)
        ))
    }

    pub fn check_output(&self, output: &str, checks_left: usize) -> String {
        // A cut through a secret would keep it from being recognised. So the first cut only bounds the work of
        // redacting, and its edges are removed by the second cut, which is made in redacted text.
        let output = (self.redact)(&clipped(output, 32 * MAX_CHECK_OUTPUT));
        let output = self.fenced("check", &json_string(&clipped(&output, MAX_CHECK_OUTPUT)));
        format!("{output}\n\nChecks left: {checks_left}.")
    }

    fn fenced(&self, name: &str, data: &str) -> String {
        format!(
            "<{name} {nonce}>\n{data}\n</{name} {nonce}>",
            nonce = self.nonce
        )
    }

    fn transcript(&self, transcript: &Transcript) -> String {
        let mut lines = Vec::new();
        let mut expected = 0;
        if transcript.dropped_user_messages() > 0 {
            lines.push(format!(
                r#"{{"user_messages_left_out":{}}}"#,
                transcript.dropped_user_messages()
            ));
        }
        for entry in transcript.entries() {
            if entry.number > expected {
                lines.push(format!(
                    r#"{{"entries_left_out":{}}}"#,
                    entry.number - expected
                ));
            }
            expected = entry.number + 1;
            let speaker = match entry.speaker {
                Speaker::User => "user",
                Speaker::Agent => "agent",
                Speaker::ToolCall => "tool_call",
                Speaker::ToolResult => "tool_result",
            };
            lines.push(format!(
                r#"{{"speaker":"{speaker}","text":{}}}"#,
                json_string(&(self.redact)(&entry.text))
            ));
        }
        lines.join("\n")
    }

    /// Writes `value` as JSON.
    fn write_value(&self, out: &mut String, value: &Value, depth: usize) -> Result<(), TooLarge> {
        if depth > MAX_ACTION_DEPTH {
            return Err(TooLarge);
        }
        match value {
            Value::String(text) => self.write_string(out, text)?,
            Value::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    self.write_value(out, item, depth + 1)?;
                }
                out.push(']');
            }
            Value::Object(fields) => {
                out.push('{');
                for (index, (name, field)) in fields.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    self.write_string(out, name)?;
                    out.push(':');
                    self.write_value(out, field, depth + 1)?;
                }
                out.push('}');
            }
            _ => out.push_str(&value.to_string()),
        }
        if out.len() > MAX_ACTION {
            return Err(TooLarge);
        }
        Ok(())
    }

    /// Redacts before it quotes, since quoting can disguise a known secret.
    fn write_string(&self, out: &mut String, text: &str) -> Result<(), TooLarge> {
        if text.len() > MAX_ACTION {
            return Err(TooLarge);
        }
        out.push_str(&json_string(&(self.redact)(text)));
        Ok(())
    }
}

/// A JSON string that also spells out what looks like a line break or is invisible, and the openings of
/// the special tokens with which a local server's chat template marks a change of speaker.
fn json_string(text: &str) -> String {
    let json = Value::from(text).to_string();
    let mut out = String::with_capacity(json.len());
    let mut chars = json.chars().peekable();
    while let Some(c) = chars.next() {
        if is_unsafe(c) || (c == '<' && matches!(chars.peek(), Some('|' | '\u{ff5c}'))) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        } else {
            out.push(c);
        }
    }
    out
}
