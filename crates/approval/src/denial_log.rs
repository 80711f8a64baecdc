//! Writes denials to the audit log as they happen.

use std::sync::{Arc, Mutex};

use ringfence_base::lock;
use ringfence_policy::denials::{Denial, Sample};
use serde_json::json;

use crate::ApprovalInputs;

/// Only a sample of denials gets an entry at once, so that a command cannot flood the log.
pub struct DenialLog {
    run: Arc<dyn ApprovalInputs>,
    sample: Mutex<Sample>,
    warn: fn(&str),
}

impl DenialLog {
    pub fn new(run: Arc<dyn ApprovalInputs>, warn: fn(&str)) -> Arc<Self> {
        Arc::new(Self {
            run,
            sample: Sample::for_log().into(),
            warn,
        })
    }

    /// Writes an entry at once, unless `denial` is a repeat or beyond the limit. Those are counted.
    pub fn add(&self, denial: &Denial) {
        let mut sample = lock(&self.sample);
        if sample.add(denial) {
            self.record(
                "denial",
                json!(Denial {
                    count: 1,
                    ..denial.clone()
                }),
            );
        }
    }

    /// Writes what has only been counted, and renews the limit.
    pub fn flush(&self) {
        let (entries, omitted) = lock(&self.sample).take();
        for denial in entries.into_iter().filter(|denial| denial.count > 1) {
            self.record(
                "denial",
                json!(Denial {
                    count: denial.count - 1,
                    ..denial
                }),
            );
        }
        if omitted > 0 {
            self.record("denials-omitted", json!({ "count": omitted }));
        }
    }

    fn record(&self, event: &str, fields: serde_json::Value) {
        let audit = self.run.audit();
        audit.record_or_warn(event, fields, self.warn);
    }
}
