//! The calls on files.
//!
//! `open` and `changes` take each call from its path to the decision, and `fs_op` then makes the change. The other
//! modules each add one protection that the policy's rules on paths cannot give.

mod changes;
pub mod deny_roots;
pub mod fs_op;
pub mod hard_links;
mod open;
pub mod owned;
mod protected_names;
mod settings_copies;
