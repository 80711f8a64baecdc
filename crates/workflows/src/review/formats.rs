//! A review as text, as JSON and as SARIF 2.1.0.

use ringfence_base::Error;
use ringfence_base::text::escaped;
use serde_json::{Value, json};

use super::Review;
use super::verdict::{Decision, Finding, Severity};
use crate::clone::digest;

/// So that no line of the model's can pass for one of ours, or for a command to a CI runner.
pub fn quote(text: &str) -> String {
    text.lines().map(|line| format!("  | {line}\n")).collect()
}

fn uri(path: &str) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(spell).collect()
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical | Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "note",
    }
}

fn rule(severity: Severity) -> Value {
    let text =
        json!({ "text": format!("A model's review finding of {} severity", severity.name()) });
    json!({
        "id": format!("review/{}", severity.name()), "shortDescription": text, "fullDescription": text, "help": text,
        "defaultConfiguration": { "level": level(severity) },
    })
}

/// Brackets would make links, and braces placeholders.
fn plain(text: &str) -> String {
    let (mut plain, mut backslashes) = (String::new(), 0);
    for c in text.chars() {
        match c {
            // Those before it must not undo its escape.
            '[' | ']' => plain += &"\\".repeat(backslashes + 1),
            '{' | '}' => plain.push(c),
            _ => {}
        }
        plain.push(c);
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    plain
}

fn result(
    Finding {
        file,
        line,
        severity,
        title,
        detail,
    }: &Finding,
) -> Value {
    let text = plain(&format!("{title}\n\n{detail}"));
    json!({
        "ruleId": format!("review/{}", severity.name()), "ruleIndex": *severity as usize, "level": level(*severity),
        "message": { "text": text.trim_end() },
        "locations": [{ "physicalLocation": {
            "artifactLocation": { "uri": uri(file), "uriBaseId": "%SRCROOT%" },
            "region": { "startLine": line.unwrap_or(1) },
        } }],
        "partialFingerprints": { "ringfenceFinding/v1": digest([file.as_bytes(), title.as_bytes()]) },
    })
}

impl Review {
    pub fn text(&self) -> Result<String, Error> {
        let verdict = self.verdict.as_ref().map_err(Clone::clone)?;
        let mut text = String::new();
        for Finding {
            file,
            line,
            severity,
            title,
            detail,
        } in &verdict.findings
        {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            text += &format!(
                "{}: {}{line}: {title}\n{}\n",
                severity.name(),
                escaped(file),
                quote(detail)
            );
        }
        let decision = match verdict.decision {
            Decision::Approve => "approved",
            _ if verdict.is_overruled => {
                "changes requested: the model approved, but a finding blocks that"
            }
            Decision::RequestChanges => "changes requested",
        };
        Ok(format!("{text}{decision}\n{}", quote(&verdict.summary)))
    }

    pub fn json(&self) -> Value {
        let verdict = self.verdict.as_ref().ok();
        let finding = |Finding {
                           file,
                           line,
                           severity,
                           title,
                           detail,
                       }: &Finding| json!({ "file": escaped(file), "line": line, "severity": severity, "title": title, "detail": detail });
        json!({
            "version": 1,
            "base": self.commits.as_ref().map(|commits| &commits.0),
            "head": self.commits.as_ref().map(|commits| &commits.1),
            "reviewer": self.reviewer,
            "verdict": verdict.map(|verdict| verdict.decision),
            "overruled": verdict.is_some_and(|verdict| verdict.is_overruled),
            "summary": verdict.map(|verdict| &verdict.summary),
            "findings": verdict.iter().flat_map(|verdict| &verdict.findings).map(finding).collect::<Vec<_>>(),
            "error": self.verdict.as_ref().err().map(Error::message),
        })
    }

    /// There is none without a verdict: a run with no results would close the alerts of earlier ones.
    pub fn sarif(&self) -> Result<Value, Error> {
        let (verdict, plain) = (self.verdict.as_ref().map_err(Clone::clone)?, self.json());
        let properties: serde_json::Map<_, _> =
            ["version", "base", "head", "reviewer", "verdict", "summary"]
                .map(|name| (name.to_owned(), plain[name].clone()))
                .into_iter()
                .collect();
        let rules = Severity::ALL.map(rule);
        Ok(json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": { "name": "Ringfence", "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules } },
                "results": verdict.findings.iter().map(result).collect::<Vec<_>>(),
                "properties": properties,
            }],
        }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sarif_message_has_no_link_and_keeps_its_backslashes() {
        assert_eq!(super::plain(r"\d [a\](b) {0}"), r"\d \[a\\\](b) {{0}}");
    }
}
