//! A denial as reports and the audit log hold it. docs/reference/json.md describes the fields.

use serde::{Deserialize, Serialize};

use super::Denial;

/// The documented form of a [`Denial`], in which the operation and the remedy are text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DenialJson {
    pub operation: String,
    pub path: String,
    pub rule: String,
    pub origin: String,
    pub why: Option<String>,
    pub allow_with: Option<String>,
    pub routine: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    pub count: u64,
}

impl From<Denial> for DenialJson {
    fn from(denial: Denial) -> Self {
        Self {
            operation: denial.operation.to_string(),
            path: denial.path,
            allow_with: denial.reason.allow_with(),
            rule: denial.reason.rule,
            origin: denial.reason.origin,
            why: denial.reason.why,
            routine: denial.routine,
            topic: denial.topic,
            count: denial.count,
        }
    }
}
