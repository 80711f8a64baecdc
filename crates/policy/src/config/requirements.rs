//! The administrator's `requirements.toml`, which no other layer can exceed.

use super::Mode;
use super::document::Item;
use super::layer::check_version;
use super::profile::{Anchor, Entry, host_path};
use crate::error::Error;
use crate::origin::Sourced;
use crate::rules::Access;

#[derive(Debug, Default)]
pub(crate) struct Requirements {
    pub modes: Option<Sourced<Vec<Mode>>>,
    pub deny_read: Vec<Entry>,
}

impl Requirements {
    /// Any other key is an error: a requirement that is passed over is a requirement that is not met.
    pub fn read(document: Item<'_>) -> Result<Self, Error> {
        let mut requirements = Self::default();
        for item in document.table()? {
            match item.key {
                "ringfence_version" => check_version(item)?,
                "allowed_sandbox_modes" => {
                    let modes = item.list(|mode| Ok(mode.choice()?.value))?;
                    if !modes.contains(&Mode::ReadOnly) {
                        return Err(item.bad_value("`allowed_sandbox_modes` must contain `read-only`"));
                    }
                    requirements.modes = Some(item.sourced(modes));
                }
                "permissions" => {
                    for filesystem in only("filesystem", item)? {
                        for paths in only("deny_read", filesystem)? {
                            requirements.deny_read = paths.list(denial)?;
                        }
                    }
                }
                _ => {
                    return Err(item.unknown(&["allowed_sandbox_modes", "permissions", "ringfence_version"]));
                }
            }
        }
        Ok(requirements)
    }
}

fn only<'a>(key: &str, table: Item<'a>) -> Result<Vec<Item<'a>>, Error> {
    let items = table.table()?;
    items.iter().find(|item| item.key != key).map(|item| item.unknown(&[key])).map_or(Ok(items), Err)
}

fn denial(path: Item<'_>) -> Result<Entry, Error> {
    let text = path.text()?;
    host_path(text.clone())?;
    Entry::parse(Anchor::Root, &text.value, Access::Deny, text.origin)
}
