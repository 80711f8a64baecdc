//! `ringfence task`: runs an agent in a clone of the workspace, and returns its change as a patch.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use ringfence_base::Error;
use ringfence_policy::task::Work;
use ringfence_workflows::task::{self, Report, TaskRequest};

use crate::commands::review::ChoiceFlags;
use crate::output::{print, print_json};
use crate::policy_flags::PolicyFlags;
use crate::steps;

pub const EXAMPLES: &str = "\
Examples:
  ringfence task
  ringfence task --prompt 'Fix the failing test' --review --apply
  ringfence task ~/tasks/upgrade.toml --output results --json

The exit status is 0 when the work is done, 1 if the agent fails or the review requests changes,
124 if the agent runs out of time, 128 + N if signal N stops it, and 125 for all else.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The task [default: .ringfence/task.toml in the workspace]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// Give a harness this to do, in place of the file's agent
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    prompt: Option<String>,
    /// Run this in bash, in place of the file's agent
    #[arg(long, value_name = "SCRIPT", conflicts_with = "prompt", value_parser = NonEmptyStringValueParser::new())]
    command: Option<String>,
    /// The commit to start from
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    base: OsString,
    /// Write change.patch and report.json to DIR [default: a new one in the state directory]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Run the set-up even if it is cached
    #[arg(long)]
    fresh: bool,
    /// Have the result reviewed
    #[arg(long)]
    review: bool,
    /// Apply the patch to the workspace, if the agent succeeds and no review objects
    #[arg(long)]
    apply: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let work = match &arguments.prompt {
        Some(prompt) => Some(Work::Prompt(prompt.clone())),
        None => arguments.command.clone().map(Work::Command),
    };
    let request = TaskRequest {
        file: arguments.file.clone(),
        work,
        revision: arguments.base.clone(),
        choice: arguments.choice.choice(),
        output: arguments.output.clone(),
        is_fresh: arguments.fresh,
        wants_review: arguments.review,
        applies: arguments.apply,
    };
    let report = match arguments.policy.resolve(false) {
        Ok(run_context) => task::run(
            run_context,
            &arguments.policy.options(),
            &request,
            steps::PROGRESS,
        ),
        Err(error) => Report::from(error),
    };
    steps::finish();
    if arguments.json {
        print_json(&report.json())?;
    } else {
        print(&report.text())?;
    }
    let (_, status) = report.outcome();
    match report.error {
        Some(error) => Err(error),
        None => Ok(status),
    }
}
