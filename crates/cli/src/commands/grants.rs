//! `ringfence grants`: lists and revokes the approvals that are stored for a project.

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
    let workspace = context.workspace_root(arguments.workspace.as_deref())?;
    let is_listed = |grant: &Grant| arguments.all || grant.workspace == workspace;
    if let Some(id) = &arguments.revoke {
        revoke(&context, id, is_listed)?;
        return Ok(0);
    }
    let mut listed = grants::list(&State::of(&context))?;
    listed.retain(is_listed);
    if arguments.json {
        print_json(&json!({ "version": JSON_VERSION, "grants": listed }))?;
    } else if listed.is_empty() {
        warn("there are no grants");
    } else {
        let rows: Vec<_> = listed.iter().map(row).collect();
        print(&table(&rows))?;
    }
    Ok(0)
}

fn row(grant: &Grant) -> [String; 4] {
    [
        escaped(&grant.id),
        escaped(&grant.time),
        grant.resource.flag(),
        escaped(&grant.workspace),
    ]
}

/// Revokes the grant `id`, or each one that `is_listed` if `id` is `all`.
fn revoke(context: &Context, id: &str, is_listed: impl Fn(&Grant) -> bool) -> Result<(), Error> {
    let revoked = grants::revoke(&State::of(context), |grant| {
        grant.id == id || (id == "all" && is_listed(grant))
    })?;
    if revoked.is_empty() && id != "all" {
        return Err(Error::new(format!("there is no grant `{}`", escaped(id)))
            .help("`ringfence grants --all` lists them"));
    }
    for grant in revoked {
        let flag = grant.resource.flag();
        warn(&format!(
            "revoked `{flag}` for new runs in {}",
            escaped(&grant.workspace)
        ));
        let audit = Audit::new(context, &grant.workspace, Redactor::default());
        audit.record("revoke", json!({ "id": grant.id, "subject": flag }))?;
    }
    Ok(())
}
