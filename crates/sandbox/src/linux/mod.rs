//! The Linux back end. Three processes take part; read their files in this order.
//!
//! 1. The launcher (`launch`) stays outside. It makes a `plan` for this `host`, forks init, and supervises it.
//! 2. `init` builds the sandbox, confines itself with `landlock`, and starts the command.
//! 3. The `command` process gives up its remaining rights, installs the seccomp `filter`, and executes.
//! 4. The `gate`, which is threads of init, performs the system calls that the filter sends to it.
//!
//! The launcher does two jobs for the gate that cannot be done from inside: `grant_worker` and `liveness`.

mod cgroup;
mod command;
mod filter;
mod gate;
mod grant_worker;
mod host;
mod init;
mod landlock;
mod launch;
mod limiter;
mod liveness;
mod pid_range;
mod plan;
mod processes;
mod sampler;
mod shared_memory;

pub use self::gate::{listening_ports, resolver};
pub use self::launch::run;

/// The build of the system on which the probe must pass before any command runs. Linux needs none, because the
/// tests run this back end on real kernels.
pub fn build_to_probe() -> Result<Option<String>, ringfence_base::Error> {
    Ok(None)
}

/// Only macOS starts the command through this hidden subcommand. On Linux, init starts it directly.
pub fn enter(_: i32) -> ringfence_base::Error {
    ringfence_base::Error::new("this is not for Linux")
}
