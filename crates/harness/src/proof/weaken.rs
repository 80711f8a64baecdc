//! Alters a finished launch for the probe. No real launch comes through here, so the code that describes a launch
//! needs no switch that weakens it.

use ringfence_base::{Error, failed};
use ringfence_policy::Access;
use ringfence_probe::harness::Protection;
use serde_json::Value;

use crate::agents::adapter;
use crate::install::search_path;
use crate::launch::{Launch, LaunchRequest};

/// Lets the harness reach only the scripted model, and takes out the `omitted` protections.
pub fn for_scripted_turn(
    omitted: &[Protection],
    request: &LaunchRequest<'_>,
    launch: &mut Launch,
) -> Result<(), Error> {
    launch
        .sandbox
        .hosts
        .retain(|host| host.starts_with("127.0.0.1:"));
    let agent = adapter(request.resolved.harness).probe();
    for protection in Protection::ALL {
        if !omitted.contains(&protection) {
            continue;
        }
        if protection == Protection::Redirection {
            work_in_own_sandbox(request, launch)?;
        }
        agent.remove_protection(protection, request, launch)?;
    }
    Ok(())
}

/// Gives the harness a writable workspace and the real git, and takes the user's MCP servers from the broker.
fn work_in_own_sandbox(request: &LaunchRequest<'_>, launch: &mut Launch) -> Result<(), Error> {
    let policy = request.policy();
    let sandbox = &mut launch.sandbox;
    sandbox.paths.retain(|(path, _)| *path != policy.workspace);
    sandbox
        .paths
        .insert(0, (policy.workspace.clone(), Access::Write));
    sandbox.start_dir.clone_from(&policy.start_dir);
    let path = std::env::join_paths(search_path(request.run)).map_err(failed("set PATH"))?;
    sandbox.variables.insert("PATH".into(), path);
    launch.servers.clear();
    Ok(())
}

/// The content of the launch's file with this name.
pub fn config_file<'a>(
    files: &'a mut [crate::launch::ConfigFile],
    name: &str,
) -> Result<&'a mut Value, Error> {
    match files.iter_mut().find(|file| file.path.ends_with(name)) {
        Some(file) => Ok(&mut file.content),
        None => Err(Error::new(format!("the launch has no {name}"))),
    }
}

pub fn remove_keys(table: &mut Value, keys: &[&str]) {
    if let Some(table) = table.as_object_mut() {
        table.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
