//! The flags that lift a denial. This is the one place where they are spelled.

use std::fmt;
use std::path::PathBuf;

use ringfence_base::text::{lossless, quoted};
use serde::{Deserialize, Serialize};

/// A flag that would allow what was refused. It is displayed as words that a user can paste into a shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remedy {
    Read(#[serde(with = "lossless")] PathBuf),
    Write(#[serde(with = "lossless")] PathBuf),
    Device(#[serde(with = "lossless")] PathBuf),
    AllowSocket(#[serde(with = "lossless")] PathBuf),
    GitCommit,
    /// A host, with or without a port.
    AllowHost(String),
    /// The whole network, unfiltered.
    Net,
}

impl Remedy {
    /// The path that the flag names, if it names one.
    pub fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Read(path) | Self::Write(path) | Self::Device(path) | Self::AllowSocket(path) => {
                Some(path)
            }
            Self::GitCommit | Self::AllowHost(_) | Self::Net => None,
        }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "--read {}", quoted(path)),
            Self::Write(path) => write!(f, "--write {}", quoted(path)),
            Self::Device(path) => write!(f, "--device {}", quoted(path)),
            Self::AllowSocket(path) => write!(f, "--allow-socket {}", quoted(path)),
            Self::GitCommit => f.write_str("--git commit"),
            Self::AllowHost(host) => write!(f, "--allow-host {}", quoted(host)),
            Self::Net => f.write_str("--net"),
        }
    }
}
