//! Asks a second model whether an agent may cross the sandbox's boundary.
//!
//! It runs in the trusted process and holds the provider's key. It distrusts the transcript, the action,
//! the output of checks and whatever the provider sends back.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

pub mod answer;
mod api;
mod breaker;
mod clip;
mod endpoint;
mod http;
mod prompt;
mod reply;
mod review;
mod score;
mod transcript;

use std::sync::Arc;

pub use api::Api;
pub use breaker::Breaker;
pub use review::{AskHarness, Case, Reviewer, Settings, Verdict};
pub use score::{Score, score};
pub use transcript::{Speaker, Transcript};

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs no CMake"
)]
fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
