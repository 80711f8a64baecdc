//! A bounded record of what was refused, and why.

mod sample;
mod summary;
#[cfg(test)]
mod tests;
pub mod topic;

use std::sync::{Arc, Mutex};

use ringfence_base::lock;
use serde::{Deserialize, Serialize};

pub use self::sample::Sample;
pub use self::summary::{Group, Summary};
use crate::network::Refusal;

/// One thing that was refused, however often. All text is escaped already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub operation: String,
    /// A path, an address or a process.
    pub path: String,
    pub rule: String,
    pub origin: String,
    pub why: Option<String>,
    /// The narrowest flag that would allow it, if any would.
    pub allow_with: Option<String>,
    /// Programs expect this to fail and carry on.
    pub routine: bool,
    /// Set if it is important. See [`topic`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    pub count: u64,
}

impl Denial {
    pub fn new(operation: &str, path: String, routine: bool, reason: Reason) -> Self {
        let (
            operation,
            Reason {
                rule,
                origin,
                why,
                allow_with,
            },
        ) = (operation.to_owned(), reason);
        Self {
            operation,
            path,
            rule,
            origin,
            why,
            allow_with,
            routine,
            topic: None,
            count: 1,
        }
    }

    /// A routine denial is never important.
    pub fn about(self, topic: Option<String>) -> Self {
        Self {
            topic: topic.filter(|_| !self.routine),
            ..self
        }
    }
}

#[derive(Clone, Debug)]
pub struct Reason {
    pub rule: String,
    pub origin: String,
    pub why: Option<String>,
    pub allow_with: Option<String>,
}

impl Reason {
    pub fn built_in(rule: &str, allow_with: Option<String>) -> Self {
        Self {
            rule: rule.to_owned(),
            origin: "built-in".to_owned(),
            why: None,
            allow_with,
        }
    }
}

pub type Sink = Arc<dyn Fn(Denial) + Send + Sync>;

pub struct Record {
    /// `None` if the sink alone gets the denials.
    sample: Option<Mutex<Sample>>,
    /// Gets each denial at once.
    sink: Option<Sink>,
}

impl Default for Record {
    fn default() -> Self {
        Self::keeping(None)
    }
}

impl Record {
    pub fn keeping(sink: Option<Sink>) -> Self {
        Self {
            sample: Some(Sample::for_report().into()),
            sink,
        }
    }

    pub fn forwarding(sink: Sink) -> Self {
        Self {
            sample: None,
            sink: Some(sink),
        }
    }

    pub fn add(
        &self,
        operation: &str,
        path: String,
        routine: bool,
        reason: impl FnOnce() -> Reason,
    ) {
        self.merge(Denial::new(operation, path, routine, reason()));
    }

    pub fn add_refusal(
        &self,
        operation: &str,
        destination: String,
        routine: bool,
        refusal: &Refusal,
    ) {
        let denial = Denial::new(operation, destination, routine, refusal.reason.clone());
        self.merge(denial.about(topic::of_refusal(refusal)));
    }

    pub fn merge(&self, denial: Denial) {
        if let Some(sample) = &self.sample {
            lock(sample).add(&denial);
        }
        if let Some(sink) = &self.sink {
            sink(denial);
        }
    }

    /// Returns the denials, and how many were not kept.
    pub fn take(&self) -> (Vec<Denial>, u64) {
        self.sample
            .as_ref()
            .map(|sample| lock(sample).take())
            .unwrap_or_default()
    }
}
