//! What Ringfence knows about git's files. It reads them itself and never runs git.

mod config;
mod layout;
mod vet;

pub use config::{Setting, parse as parse_config};
pub use layout::{MAX_FILE_BYTES, Repository, Surroundings, pointer_target};
pub use vet::{Vet, vet_config, vet_instructions};
