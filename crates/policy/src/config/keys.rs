//! Declares a key of a TOML table once, for the parser and for the JSON schema.

use ringfence_base::Error;

use super::document::Item;
#[cfg(test)]
use super::schema::Schema;

/// One key of a table that is read into a `T`. A message about an unknown key lists the table's
/// keys in the order of their declaration.
pub(super) struct Key<T> {
    pub name: &'static str,
    /// The key's entry in `schema/*.json`. A test writes those files, so the program itself holds
    /// none of this.
    #[cfg(test)]
    pub schema: fn() -> Schema,
    pub read: fn(&mut T, Item<'_>) -> Result<(), Error>,
}

pub(super) fn names<T>(keys: &[Key<T>]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}

pub(super) fn find<'a, T>(keys: &'a [Key<T>], name: &str) -> Option<&'a Key<T>> {
    keys.iter().find(|key| key.name == name)
}

/// Reads `item` into `target`. A key that is not among `keys` is an error.
pub(super) fn read_item<T>(keys: &[Key<T>], target: &mut T, item: Item<'_>) -> Result<(), Error> {
    match find(keys, item.key) {
        Some(key) => (key.read)(target, item),
        None => Err(item.unknown(&names(keys))),
    }
}

/// Reads each item of `table` into `target`, in the order of the file.
pub(super) fn read_table<T>(keys: &[Key<T>], target: &mut T, table: Item<'_>) -> Result<(), Error> {
    for item in table.table()? {
        read_item(keys, target, item)?;
    }
    Ok(())
}
