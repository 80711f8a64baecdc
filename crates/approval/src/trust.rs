//! The projects whose own files may widen the policy, each as long as those files stay as they were.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::state::{State, timestamp};
use ringfence_base::text::lossless;
use serde::{Deserialize, Serialize};

const FILE: &str = "trust.json";

#[derive(Serialize, Deserialize)]
struct Trusted {
    #[serde(with = "lossless")]
    workspace: PathBuf,
    sha256: String,
    time: String,
}

/// The digest of the files that were trusted in `workspace`.
pub fn digest(state: &State, workspace: &Path) -> Result<Option<String>, Error> {
    let all = state.read::<Trusted>(FILE)?;
    Ok(all
        .into_iter()
        .find(|trusted| trusted.workspace == workspace)
        .map(|trusted| trusted.sha256))
}

/// `None` withdraws the trust.
pub fn set(state: &State, workspace: &Path, digest: Option<String>) -> Result<(), Error> {
    state.update(FILE, |all: &mut Vec<Trusted>| {
        all.retain(|trusted| trusted.workspace != workspace);
        if let Some(sha256) = digest {
            all.push(Trusted {
                workspace: workspace.into(),
                sha256,
                time: timestamp(SystemTime::now()),
            });
        }
        Ok(())
    })
}
