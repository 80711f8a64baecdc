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
mod liveness;
mod pid_range;
mod plan;
mod processes;
mod sampler;
mod shared_memory;

pub use self::gate::{listening_ports, resolver};
pub use self::launch::run;

/// The tests have run this back end on real kernels, so it asks for no proof.
pub fn unproved_build() -> Result<Option<String>, ringfence_base::Error> {
    Ok(None)
}

/// Init starts the command itself.
pub fn enter(_: i32) -> ringfence_base::Error {
    ringfence_base::Error::new("this is not for Linux")
}
