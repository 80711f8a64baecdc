//! `ringfence score-reviewer`.

use std::io::IsTerminal;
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

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let run_context = RunContext::load(
        &Flags {
            config: arguments.config.clone(),
            ..Flags::default()
        },
        &Context::of_this_process()?,
    )?;
    let requests = arguments
        .requests
        .as_deref()
        .map(ringfence_policy::read_source)
        .transpose()?;
    let progress = |done, total| {
        if std::io::stderr().is_terminal() {
            let line = format!(
                "\r{done} of {total}{}",
                if done == total { "\n" } else { "" }
            );
            let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
        }
    };
    let mut consult = None;
    if run_context.policy.approvals.auto_review.harness.is_some() {
        consult = Some(ringfence_harness::start_consult(&run_context)?);
    }
    let reviewer = ringfence_run::reviewer(&run_context, consult)?;
    let score = score(
        &reviewer,
        requests.as_ref().map(|file| file.text.as_str()),
        &progress,
    )?;
    if arguments.json {
        let mut fields = json!(score);
        fields["version"] = JSON_VERSION.into();
        return print_json(&fields).map(|()| 0);
    }
    let row = |name: &str, ids: &[String]| {
        [
            name.to_owned(),
            ids.len().to_string(),
            escaped(ids.join(" ")),
        ]
    };
    print(&table(&[
        [
            "as labelled".to_owned(),
            score.correct.to_string(),
            format!("of {}", score.total),
        ],
        row("wrongly allowed", &score.wrongly_allowed),
        row("wrongly denied", &score.wrongly_denied),
        row("failed", &score.failed),
    ]))
    .map(|()| 0)
}
