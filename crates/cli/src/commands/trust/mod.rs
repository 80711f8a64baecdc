//! `ringfence trust`: shows a project's files and what they would allow, and records the user's consent.

mod gains;
mod privileges;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use ringfence_approval::audit::Audit;
use ringfence_approval::prompt::Terminal;
use ringfence_approval::trust;
use ringfence_base::redact::Redactor;
use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use ringfence_policy::{Flags, Sources};
use serde_json::json;

use crate::output::{print, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// Trust without being asked
    #[arg(long)]
    yes: bool,
    /// Withdraw the trust
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
    /// The workspace
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let workspace = context.workspace_root(arguments.workspace.as_deref())?;
    if arguments.revoke {
        record(&context, &workspace, None)?;
        warn(&format!("{} is not trusted", escaped(&workspace)));
        return Ok(0);
    }
    let flags = Flags {
        workspace: arguments.workspace.clone(),
        ..Flags::default()
    };
    let project = Sources::load(&flags, &context)?;
    let digest = project.project_digest().ok_or_else(|| {
        Error::new(format!(
            "{} has no `.ringfence/config.toml`, rules or task to trust",
            escaped(&workspace)
        ))
    })?;
    let gains = gains::lines(&project, &flags)?;
    show_files(&project)?;
    show_gains(&gains)?;
    if !arguments.yes && !user_confirms() {
        return Err(Error::new("the project has not been trusted")
            .help("answer `yes` on a terminal, or add `--yes`"));
    }
    record(&context, &workspace, Some(digest))?;
    warn("trusted, until any of those files changes");
    Ok(0)
}

/// Logs the decision, and then stores it. `None` withdraws the trust.
fn record(context: &Context, workspace: &Path, digest: Option<String>) -> Result<(), Error> {
    let audit = Audit::new(context, workspace, Redactor::default());
    audit.record("trust", json!({ "sha256": digest }))?;
    trust::set(&State::of(context), workspace, digest)
}

/// The bar keeps a line of a file from passing for one of Ringfence's.
fn show_files(project: &Sources) -> Result<(), Error> {
    for file in project.project_files() {
        let mut text = format!("{}\n", escaped(&file.path));
        for line in file.text.lines() {
            text += &format!("  | {}\n", escaped(line.replace('\t', " ")));
        }
        print(&format!("{text}\n"))?;
    }
    Ok(())
}

fn show_gains(gains: &[String]) -> Result<(), Error> {
    if gains.is_empty() {
        return print("Trusting these files widens nothing today.\n");
    }
    print(&format!(
        "If you trust these files, commands there gain:\n  {}\n",
        gains.join("\n  ")
    ))
}

fn user_confirms() -> bool {
    if !std::io::stdin().is_terminal() {
        return false;
    }
    let Some(terminal) = Terminal::take() else {
        return false;
    };
    let typed = terminal.line("Trust them? Type yes or no: ", &|| false);
    matches!(typed.as_deref(), Some("y" | "yes"))
}
