//! The calls on sockets. `sockets` serves each call, and passes connections to Internet addresses on to `internet`.

mod address;
pub mod internet;
pub mod listeners;
pub mod sockets;
