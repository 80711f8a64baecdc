//! What every other crate needs: errors, escaping, paths, state files and redaction.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

pub mod context;
pub mod digest;
pub mod encodings;
mod error;
mod origin;
pub mod paths;
pub mod random;
pub mod redact;
pub mod secret_names;
pub mod state;
pub mod text;
pub mod units;
pub mod url;

pub use context::{Context, passthrough_variable};
pub use error::{Error, ErrorKind, failed, failed_on};
pub use origin::{Origin, Source, Sourced};

/// A panic ends the process, so no lock is ever seen poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
