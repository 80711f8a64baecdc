//! What Ringfence knows about git's files. It reads them itself and never runs git.

mod addresses;
mod attributes;
mod config;
mod index;
mod keys;
mod layout;
mod sources;
mod state;
mod vet;

pub use attributes::Drivers;
pub use config::{Setting, parse as parse_config};
pub use index::Tracked;
pub(crate) use layout::HOOKS;
pub use layout::{
    MAX_FILE_BYTES, Repository, is_hook_name, pointer_in, pointer_target, work_trees_of,
};
pub use sources::{Config, GlobalGitConfig, read_settings};
pub use state::{Vet, vet_instructions};
pub use vet::{Edits, RepositoryFacts, Submodules, vet_config};

/// Whether `word` is among `words`, which are separated by white space.
fn listed(words: &str, word: &[u8]) -> bool {
    words
        .split_ascii_whitespace()
        .any(|listed| listed.as_bytes() == word)
}

/// Whether git would take a directory for its own, given a way to ask what that holds.
pub fn has_markers<E>(has: impl Fn(&str) -> Result<bool, E>) -> Result<bool, E> {
    // A linked worktree's `HEAD` lies elsewhere, so a directory with `worktrees` needs none.
    Ok(has("commondir")?
        || (has("objects")? && has("refs")? && (has("HEAD")? || has("worktrees")?)))
}
