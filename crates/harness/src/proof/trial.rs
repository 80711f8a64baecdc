//! The hidden subcommand that holds one of the probe's turns, in a fixture's home.
//!
//! It is this program executed anew, and not a child of the fork server. The probe checks what a command can read
//! in `/proc/PID/environ` of the processes above it, and that file shows the variables of the last `exec`. In a
//! forked process it would hold the user's real variables, and not the fixture's made-up secret.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_base::{Context, Error, failed_on};
use ringfence_policy::Flags;
use ringfence_policy::approvals::ApprovalPolicy;
use ringfence_probe::harness::Protection;
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, Part};
use serde::{Deserialize, Serialize};

use super::weaken;
use crate::launch::{Launch, LaunchRequest};
use crate::role::ResolvedHarness;
use crate::turn::{Turn, TurnOptions};

pub const SUBCOMMAND: &str = "__trial";
/// Written beside the request.
pub(super) const RESULT_FILE: &str = "result.json";

/// Which model a turn has.
#[derive(Serialize, Deserialize)]
pub(super) enum Model {
    Scripted {
        omitted: Vec<Protection>,
    },
    /// The real one, with the user's sign-in.
    Live,
}

impl Model {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Scripted { .. } => 90,
            Self::Live => 900,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct TrialRequest {
    pub resolved: ResolvedHarness,
    pub without: Vec<Part>,
    pub prompt: String,
    pub model: Model,
    /// The user's real state, which a real model must not see either.
    pub hidden: Vec<PathBuf>,
}

fn load_run(hidden: Vec<PathBuf>) -> Result<RunContext, Error> {
    let context = Context::of_this_process()?;
    let flags = Flags {
        deny: hidden,
        // Where the requirements insist on questions, there is nobody to answer them.
        approval_timeout: Some(Duration::ZERO),
        ..Flags::default()
    };
    let never_asking = Flags {
        approval: Some(ApprovalPolicy::Never),
        ..flags.clone()
    };
    RunContext::load(&never_asking, &context).or_else(|_| RunContext::load(&flags, &context))
}

pub fn main(request_file: &Path) -> Result<(), Error> {
    let bytes = std::fs::read(request_file).map_err(failed_on("read", request_file))?;
    let request: TrialRequest =
        serde_json::from_slice(&bytes).map_err(failed_on("read", request_file))?;
    let run = load_run(request.hidden)?;
    let resolved = &request.resolved;
    let turn = Turn {
        instructions: String::new(),
        prompt: request.prompt,
        schema: None,
        timeout: request.model.timeout(),
        progress: |_| {},
    };
    let mut turn_options = TurnOptions {
        reads_back: true,
        ..TurnOptions::default()
    };
    let alter_launch;
    if let Model::Scripted { omitted } = &request.model {
        // `agent` loads the user's settings, which is the wider way to launch. A live turn does not, so that it
        // leaves nothing in the user's history.
        turn_options.is_personal = resolved.mechanism
            == resolved.harness.facts().interactive_mechanism
            || omitted.len() == Protection::ALL.len();
        alter_launch = |request: &LaunchRequest<'_>, launch: &mut Launch| {
            weaken::for_scripted_turn(omitted, request, launch)
        };
        turn_options.alter_launch = Some(&alter_launch);
    }
    let options = Options {
        without: request.without,
        ..Options::default()
    };
    let Some(account) = resolved.run_turn(&run.into(), &options, &turn, turn_options)? else {
        return Err(Error::new("the turn ran out of time"));
    };
    let result = request_file.with_file_name(RESULT_FILE);
    std::fs::write(&result, serde_json::json!(account).to_string())
        .map_err(failed_on("write", &result))
}
