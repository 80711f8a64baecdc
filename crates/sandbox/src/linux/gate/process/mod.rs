//! The calls that name another process, or a System V object.

pub mod ipc;
pub mod isolation;
mod liveness;
