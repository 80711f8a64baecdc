//! Runs a command in Ringfence's Linux sandbox, much as [`std::process::Command`] runs one outside it.
//!
//! ```no_run
//! use ringfence::{Command, Mode};
//!
//! let output = Command::new("make")
//!     .arg("test")
//!     .workspace("/home/me/project")
//!     .mode(Mode::WorkspaceWrite)
//!     .deny("**/.env")
//!     .output()?;
//! for denial in &output.report.denials {
//!     eprintln!("denied: {} {}", denial.operation, denial.path);
//! }
//! # Ok::<(), ringfence::Error>(())
//! ```
//!
//! The library starts the `ringfence` program, which must be [installed](Command::binary). It sets up
//! nothing in the calling process and has no global state, so any thread may call it. The user's
//! configuration and the administrator's requirements apply as they do to `ringfence run`.
//!
//! For streams and for async runtimes, see [`Command::to_std`].
#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod command;
mod error;
mod locate;
mod report;

pub use command::{Command, Mode, Output};
pub use error::{Error, ErrorKind};
pub use report::{Denial, Outcome, PendingReport, Report};
