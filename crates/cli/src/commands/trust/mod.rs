//! `ringfence trust`.

mod gains;

use std::io::IsTerminal;
use std::path::PathBuf;

use ringfence_approval::prompt::Terminal;
use ringfence_approval::trust;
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
    let (state, workspace) = (
        State::of(&context),
        context.workspace_root(arguments.workspace.as_deref())?,
    );
    let record = |digest: Option<String>| {
        let audit = ringfence_approval::audit::Audit::new(&context, &workspace, Default::default());
        audit
            .record("trust", json!({ "sha256": digest }))
            .and_then(|()| trust::set(&state, &workspace, digest))
    };
    if arguments.revoke {
        record(None)?;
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
    for file in project.project_files() {
        let lines: String = file
            .text
            .lines()
            .map(|line| format!("  | {}\n", escaped(line.replace('\t', " "))))
            .collect();
        print(&format!("{}\n{lines}\n", escaped(&file.path)))?;
    }
    print(&match gains.is_empty() {
        true => "Trusting these files widens nothing today.\n".to_owned(),
        false => format!(
            "If you trust these files, commands there gain:\n  {}\n",
            gains.join("\n  ")
        ),
    })?;
    if !arguments.yes && !user_confirms() {
        return Err(Error::new("the project has not been trusted")
            .help("answer `yes` on a terminal, or add `--yes`"));
    }
    record(Some(digest))?;
    warn("trusted, until any of those files changes");
    Ok(0)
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
