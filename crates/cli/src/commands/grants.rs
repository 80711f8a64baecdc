//! `ringfence grants`.

use std::path::PathBuf;

use ringfence_approval::audit::Audit;
use ringfence_approval::grants::{self, Grant};
use ringfence_base::redact::Redactor;
use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Context, Error};
use serde_json::json;

use crate::output::{JSON_VERSION, print, print_json, table, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// Those of every workspace
    #[arg(long, conflicts_with = "workspace")]
    all: bool,
    /// Those of the workspace DIR
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Revoke this grant, or with `all` each that would be listed
    #[arg(long, value_name = "ID", conflicts_with = "json")]
    revoke: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let (state, workspace) = (
        State::of(&context),
        context.workspace_root(arguments.workspace.as_deref())?,
    );
    let is_listed = |grant: &Grant| arguments.all || grant.workspace == workspace;
    if let Some(id) = &arguments.revoke {
        let revoked = grants::revoke(&state, |grant| {
            grant.id == *id || (id == "all" && is_listed(grant))
        })?;
        if revoked.is_empty() && id != "all" {
            return Err(Error::new(format!("there is no grant `{}`", escaped(id)))
                .help("`ringfence grants --all` lists them"));
        }
        for grant in revoked {
            warn(&format!(
                "revoked `{}` for new runs in {}",
                grant.resource.flag(),
                escaped(&grant.workspace)
            ));
            let audit = Audit::new(&context, &grant.workspace, Redactor::default());
            audit.record(
                "revoke",
                json!({ "id": grant.id, "subject": grant.resource.flag() }),
            )?;
        }
        return Ok(0);
    }
    let listed: Vec<_> = grants::list(&state)?
        .into_iter()
        .filter(is_listed)
        .collect();
    let row = |grant: &Grant| {
        [
            escaped(&grant.id),
            escaped(&grant.time),
            grant.resource.flag(),
            escaped(&grant.workspace),
        ]
    };
    match arguments.json {
        true => print_json(&json!({ "version": JSON_VERSION, "grants": listed }))?,
        false if listed.is_empty() => warn("there are no grants"),
        false => print(&table(&listed.iter().map(row).collect::<Vec<_>>()))?,
    }
    Ok(0)
}
