//! A review as text, as JSON and as SARIF 2.1.0.

use ringfence_base::Error;
use ringfence_base::digest::sha256_of_parts;
use ringfence_base::text::escaped;
use serde_json::{Value, json};

use super::Review;
use super::verdict::{Decision, Finding, Severity};
use crate::prose::block_quote;

fn percent_encoded(path: &str) -> String {
    let mut encoded = String::new();
    for byte in path.bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    encoded
}

fn sarif_level(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical | Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "note",
    }
}

fn sarif_rule(severity: Severity) -> Value {
    let text =
        json!({ "text": format!("A model's review finding of {} severity", severity.name()) });
    json!({
        "id": format!("review/{}", severity.name()), "shortDescription": text, "fullDescription": text, "help": text,
        "defaultConfiguration": { "level": sarif_level(severity) },
    })
}

/// In a SARIF message, brackets would make links and braces placeholders.
fn sarif_escaped(text: &str) -> String {
    let mut result = String::new();
    let mut backslashes = 0;
    for c in text.chars() {
        match c {
            // The backslashes just before a bracket are doubled, or they would cancel its escape.
            '[' | ']' => result += &"\\".repeat(backslashes + 1),
            '{' | '}' => result.push(c),
            _ => {}
        }
        result.push(c);
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    result
}

fn finding_json(finding: &Finding) -> Value {
    json!({
        "file": escaped(&finding.file), "line": finding.line, "severity": finding.severity,
        "title": finding.title, "detail": finding.detail,
    })
}

fn sarif_result(finding: &Finding) -> Value {
    let Finding {
        file,
        line,
        severity,
        title,
        detail,
    } = finding;
    let text = sarif_escaped(&format!("{title}\n\n{detail}"));
    json!({
        "ruleId": format!("review/{}", severity.name()), "ruleIndex": *severity as usize, "level": sarif_level(*severity),
        "message": { "text": text.trim_end() },
        "locations": [{ "physicalLocation": {
            "artifactLocation": { "uri": percent_encoded(file), "uriBaseId": "%SRCROOT%" },
            "region": { "startLine": line.unwrap_or(1) },
        } }],
        "partialFingerprints": { "ringfenceFinding/v1": sha256_of_parts([file.as_bytes(), title.as_bytes()]) },
    })
}

impl Review {
    pub fn text(&self) -> Result<String, Error> {
        let verdict = self.require_verdict()?;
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
                block_quote(detail)
            );
        }
        let decision = match verdict.decision {
            Decision::Approve => "approved",
            _ if verdict.is_overruled => {
                "changes requested: the model approved, but a finding blocks that"
            }
            Decision::RequestChanges => "changes requested",
        };
        Ok(format!(
            "{text}{decision}\n{}",
            block_quote(&verdict.summary)
        ))
    }

    pub fn json(&self) -> Value {
        let verdict = self.verdict.as_ref().ok();
        json!({
            "version": 1,
            "base": self.commits.as_ref().map(|commits| &commits.base),
            "head": self.commits.as_ref().map(|commits| &commits.head),
            "reviewer": self.reviewer,
            "verdict": verdict.map(|verdict| verdict.decision),
            "overruled": verdict.is_some_and(|verdict| verdict.is_overruled),
            "summary": verdict.map(|verdict| &verdict.summary),
            "findings": verdict.iter().flat_map(|verdict| &verdict.findings).map(finding_json).collect::<Vec<_>>(),
            "error": self.verdict.as_ref().err().map(Error::message),
        })
    }

    /// Fails without a verdict, since a SARIF run with no results would close the alerts of earlier ones.
    pub fn sarif(&self) -> Result<Value, Error> {
        let verdict = self.require_verdict()?;
        let fields = self.json();
        let properties: serde_json::Map<_, _> =
            ["version", "base", "head", "reviewer", "verdict", "summary"]
                .map(|name| (name.to_owned(), fields[name].clone()))
                .into_iter()
                .collect();
        let rules = Severity::ALL.map(sarif_rule);
        Ok(json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": { "name": "Ringfence", "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules } },
                "results": verdict.findings.iter().map(sarif_result).collect::<Vec<_>>(),
                "properties": properties,
            }],
        }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sarif_message_has_no_link_and_keeps_its_backslashes() {
        assert_eq!(
            super::sarif_escaped(r"\d [a\](b) {0}"),
            r"\d \[a\\\](b) {{0}}"
        );
    }
}
