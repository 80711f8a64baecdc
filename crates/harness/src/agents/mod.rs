//! One directory for each agent, and the trait through which the rest of Ringfence uses it.
//!
//! An agent's constant facts are in `crates/policy/src/agents/`. `scripts/agent-seam` checks that no other code
//! names an agent.

pub mod claude;
mod codex;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_broker::protocol::ExecutorProtocol;
use ringfence_broker::relay::ShellScript;
use ringfence_policy::harness::{Harness, Mechanism};
use ringfence_probe::harness::{AgentProbe, Protection};
use ringfence_run::RunContext;

use crate::dialogue::Dialogue;
use crate::launch::{Launch, LaunchRequest};

const ADAPTERS: &[&dyn Adapter] = &[&codex::Codex, &claude::Claude];

/// How Ringfence finds, launches and talks to one agent.
pub(crate) trait Adapter: Sync {
    /// The name of its facts in the policy crate's table.
    fn name(&self) -> &'static str;

    /// Where its executable may be in the npm package for this platform.
    fn executables_in(&self, npm_package: &Path) -> Vec<PathBuf>;

    /// Programs beside its executable that a probe's result also depends on.
    fn helper_programs(&self) -> &'static [&'static str] {
        &[]
    }

    /// Refuses those of the user's arguments that would undo the launch.
    fn check_arguments(&self, arguments: &[OsString]) -> Result<(), Error>;

    /// The arguments with any of which it does not draw its own screen.
    fn headless_arguments(&self) -> &'static [&'static str];

    /// The model that it would use, if its arguments or the user's settings name one.
    fn usual_model(&self, run: &RunContext, arguments: &[OsString]) -> Option<String>;

    fn is_signed_in(&self, run: &RunContext) -> bool;

    /// The tools that it may offer the model.
    fn tools(&self, mechanism: Mechanism) -> Vec<String>;

    /// Makes its directories, and describes how to start it.
    fn prepare(&self, request: &LaunchRequest<'_>) -> Result<Launch, Error>;

    /// Takes it through one unattended turn, and returns the answer or why there is none.
    fn converse(
        &self,
        request: &LaunchRequest<'_>,
        dialogue: &mut Dialogue<'_>,
    ) -> Result<String, String>;

    /// Whether a hook can end its turn when the circuit breaker trips. If not, `ringfence agent` interrupts it as
    /// its user would.
    fn hook_can_end_turn(&self) -> bool {
        false
    }

    /// Required for [`Mechanism::Executor`].
    fn executor_protocol(&self) -> Option<ExecutorProtocol> {
        None
    }

    /// Required for [`Mechanism::Prefix`]: takes apart what it hands to its shell prefix.
    fn read_shell_script(&self, _script: &str) -> Option<ShellScript> {
        None
    }

    /// Its part in the probe.
    fn probe(&self) -> &'static dyn ProbeAdapter;
}

/// What only the probe uses of an agent.
pub(crate) trait ProbeAdapter: AgentProbe {
    /// Takes one protection out of a finished launch, so that the probe can see its rows fail.
    fn remove_protection(
        &self,
        protection: Protection,
        request: &LaunchRequest<'_>,
        launch: &mut Launch,
    ) -> Result<(), Error>;
}

pub(crate) fn adapter(harness: Harness) -> &'static dyn Adapter {
    let adapter = ADAPTERS
        .iter()
        .find(|adapter| adapter.name() == harness.name());
    *adapter.expect("a unit test checks that every agent has an adapter")
}

/// The relay's [`ringfence_broker::relay::ScriptReader`].
pub fn read_shell_script(harness: &str, script: &str) -> Option<ShellScript> {
    adapter(harness.parse().ok()?).read_shell_script(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_agent_has_an_adapter_that_serves_its_mechanisms() {
        assert_eq!(Harness::all().count(), ADAPTERS.len());
        for harness in Harness::all() {
            let has = |mechanism| harness.facts().mechanisms.contains(&mechanism);
            let adapter = adapter(harness);
            assert_eq!(
                adapter.executor_protocol().is_some(),
                has(Mechanism::Executor)
            );
            assert_eq!(
                adapter.read_shell_script("ls").is_some(),
                has(Mechanism::Prefix)
            );
        }
    }
}
