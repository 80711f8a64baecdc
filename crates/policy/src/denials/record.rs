//! Collects a run's denials from any number of threads.

use std::sync::{Arc, Mutex};

use ringfence_base::lock;

use super::{Denial, Sample};

/// A function that is called with each denial as it happens.
pub type Sink = Arc<dyn Fn(Denial) + Send + Sync>;

/// Keeps a sample of denials for the report, passes each one to a sink, or does both.
pub struct Record {
    sample: Option<Mutex<Sample>>,
    sink: Option<Sink>,
}

impl Default for Record {
    fn default() -> Self {
        Self::keeping(None)
    }
}

impl Record {
    /// A record that keeps a sample, and also calls `sink` if there is one.
    pub fn keeping(sink: Option<Sink>) -> Self {
        Self {
            sample: Some(Sample::for_report().into()),
            sink,
        }
    }

    /// A record that only calls `sink`.
    pub fn forwarding(sink: Sink) -> Self {
        Self {
            sample: None,
            sink: Some(sink),
        }
    }

    pub fn add(&self, denial: Denial) {
        if let Some(sample) = &self.sample {
            lock(sample).add(&denial);
        }
        if let Some(sink) = &self.sink {
            sink(denial);
        }
    }

    /// Returns the denials that were kept and the number of those that were not, and starts afresh.
    pub fn take(&self) -> (Vec<Denial>, u64) {
        match &self.sample {
            Some(sample) => lock(sample).take(),
            None => (Vec::new(), 0),
        }
    }
}
