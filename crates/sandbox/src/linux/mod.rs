//! The Linux back end. Three processes take part: the launcher stays outside (`launch`), `init` builds the
//! sandbox and hosts the `gate`, and `command` gives up the last rights and executes.

mod budget;
mod cgroup;
mod command;
mod deputy;
mod filter;
mod gate;
mod host;
mod init;
mod landlock;
mod launch;
mod plan;
mod processes;
mod sampler;

pub use self::gate::{listening_ports, resolver};
pub use self::launch::run;
