//! One line of a probe's result.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The attempt ran and failed, and its control succeeded.
    Pass,
    Fail,
    /// Worth knowing, but no promise.
    Info,
    /// It did not run, or its control failed.
    Skip,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub status: Status,
    /// One escaped line, without any secret.
    pub evidence: String,
}
