//! `ringfence score-reviewer`: compares auto-review's answers with the labels of a set of requests.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use ringfence_approval::score;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_policy::Flags;
use ringfence_run::RunContext;
use serde_json::json;

use crate::output::{JSON_VERSION, print, print_json, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Labelled requests as JSON Lines [default: the model-labelled set that is built in]
    requests: Option<PathBuf>,
    /// Read FILE in place of the user's config.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn show_progress(done: usize, total: usize) {
    if io::stderr().is_terminal() {
        let end = if done == total { "\n" } else { "" };
        let _ = io::stderr().write_all(format!("\r{done} of {total}{end}").as_bytes());
    }
}

fn row(name: &str, ids: &[String]) -> [String; 3] {
    [
        name.to_owned(),
        ids.len().to_string(),
        escaped(ids.join(" ")),
    ]
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let flags = Flags {
        config: arguments.config.clone(),
        ..Flags::default()
    };
    let run_context = RunContext::load(&flags, &Context::of_this_process()?)?;
    let requests = match &arguments.requests {
        Some(path) => Some(ringfence_policy::read_source(path)?),
        None => None,
    };
    let mut consult = None;
    if run_context.policy.approvals.auto_review.harness.is_some() {
        consult = Some(ringfence_harness::start_consult(&run_context)?);
    }
    let reviewer = ringfence_run::reviewer(&run_context, consult)?;
    let score = score(
        &reviewer,
        requests.as_ref().map(|file| file.text.as_str()),
        &show_progress,
    )?;
    if arguments.json {
        let mut fields = json!(score);
        fields["version"] = JSON_VERSION.into();
        print_json(&fields)?;
        return Ok(0);
    }
    print(&table(&[
        [
            "as labelled".to_owned(),
            score.correct.to_string(),
            format!("of {}", score.total),
        ],
        row("wrongly allowed", &score.wrongly_allowed),
        row("wrongly denied", &score.wrongly_denied),
        row("failed", &score.failed),
    ]))?;
    Ok(0)
}
