//! Writes denials to the audit log as they happen.

use std::sync::{Arc, Mutex};

use ringfence_base::lock;
use ringfence_policy::denials::{Denial, Sample};
use serde_json::json;

use crate::RunContext;

pub struct DenialLog {
    setup: Arc<RunContext>,
    sample: Mutex<Sample>,
    warn: fn(&str),
}

impl DenialLog {
    pub fn new(setup: Arc<RunContext>, warn: fn(&str)) -> Arc<Self> {
        Arc::new(Self {
            setup,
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
        let audit = &self.setup.audit;
        audit.warn_once(audit.record(event, fields), self.warn);
    }
}
