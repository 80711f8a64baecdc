//! What has been approved for a project.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringfence_base::Error;
use ringfence_base::random::short_id;
use ringfence_base::state::{State, timestamp};
use ringfence_base::text::lossless;
use ringfence_policy::grants::Resource;
use serde::{Deserialize, Serialize};

const FILE: &str = "grants.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub time: String,
    #[serde(with = "lossless")]
    pub workspace: PathBuf,
    #[serde(flatten)]
    pub resource: Resource,
}

pub fn list(state: &State) -> Result<Vec<Grant>, Error> {
    state.read(FILE)
}

pub(crate) fn add(state: &State, workspace: &Path, resource: &Resource) -> Result<(), Error> {
    state.update(FILE, |grants: &mut Vec<Grant>| {
        grants.retain(|grant| grant.workspace != workspace || grant.resource != *resource);
        grants.push(Grant {
            id: short_id(),
            time: timestamp(SystemTime::now()),
            workspace: workspace.into(),
            resource: resource.clone(),
        });
        Ok(())
    })
}

/// Returns the grants that were revoked.
pub fn revoke(state: &State, chosen: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>, Error> {
    state.update(FILE, |grants| {
        Ok(grants.extract_if(.., |grant| chosen(grant)).collect())
    })
}
