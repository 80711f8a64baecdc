//! Ringfence's policy as a permission profile for Codex's own sandbox.

use std::path::Path;

use ringfence_base::Error;
use ringfence_base::paths::Found;
use ringfence_policy::approvals::ApprovalPolicy;
use ringfence_policy::{Access, Kind, Rules};
use serde_json::{Map, json};

use super::config::Config;
use crate::launch::{Launch, LaunchRequest};

pub const NAME: &str = "ringfence";

/// The rules that Codex's sandbox needs to be told.
fn translate(rules: &Rules) -> Vec<(&Path, Access)> {
    // Its masks cover only what exists at launch, so commands read only what is granted by name.
    let is_granted =
        |path: &Path| rules.around(path).path.parent().is_some() || path.starts_with("/etc");
    let mut translated = Vec::new();
    for rule in rules
        .iter()
        .skip(1)
        .chain(rules.globs().iter().map(|glob| &glob.rule))
    {
        let is_glob = rules.at(&rule.path).is_none();
        let around = rules.around(&rule.path).access;
        let is_redundant = match (rule.access, rule.found) {
            _ if is_glob => false,
            (_, Found::Absent) => around != Access::Write,
            (Access::Deny, _) => around == Access::Deny || !is_granted(&rule.path),
            _ => rule.kind != Kind::Entry && around == rule.access,
        };
        match rule.kind {
            Kind::Kernel | Kind::Device | Kind::Socket | Kind::Private => {}
            _ if is_redundant => {}
            // Codex has no git guard.
            Kind::Repository => translated.push((&*rule.path, Access::Read)),
            // It covers a missing name with an empty file, so it can take only the first one on the way.
            _ if rule.found == Found::Absent && !is_glob => {
                let first_missing = rule.path.ancestors().take_while(|dir| !dir.exists()).last();
                translated.push((first_missing.unwrap_or(&rule.path), rule.access));
            }
            _ => translated.push((&*rule.path, rule.access)),
        }
    }
    translated
}

pub fn add(
    request: &LaunchRequest<'_>,
    config: &mut Config,
    launch: &mut Launch,
    home: &Path,
    package: &Path,
) -> Result<(), Error> {
    let policy = request.run.sources.native_policy(&launch.mask)?;
    if policy.approvals.policy.value != ApprovalPolicy::Never
        || policy.filter.is_some()
        || policy.full_access
    {
        return Err(
            Error::new("`native-profile` cannot ask, filter hosts or give full access")
                .help("use `--mechanism broker`"),
        );
    }
    let mut files = Map::new();
    let mut set =
        |path: &Path, access: Access| files.insert(path.to_string_lossy().into(), json!(access));
    for (path, access) in translate(&policy.rules) {
        set(path, access);
    }
    for dir in [super::real_home(request.run), request.context().state_dir()]
        .into_iter()
        .flatten()
    {
        set(&dir, Access::Deny);
    }
    set(package, Access::Read);
    set(&home.join("tmp/arg0"), Access::Read);
    // Its sandbox has no private /tmp to give.
    let temp = ringfence_sandbox::TempDirGuard::create(Path::new("/tmp"), "ringfence-codex-")?;
    set(temp.path(), Access::Write);
    files.insert(":minimal".into(), "read".into());

    let mut variables = Map::new();
    for (name, value) in &policy.variables {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
            variables.insert(name.into(), value.into());
        }
    }
    variables.insert("TMPDIR".into(), temp.path().to_string_lossy().into());
    config.set(json!({
        "default_permissions": NAME, "allow_login_shell": false,
        "permissions": { NAME: { "filesystem": files, "network": { "enabled": policy.shares_network() } } },
        "shell_environment_policy": { "inherit": "none", "set": variables },
    }));
    launch.temp_dirs.push(temp);
    launch.is_native = true;
    // With no proxy of ours in between, it needs the host's.
    for (name, value) in &request.context().variables {
        if name
            .to_ascii_lowercase()
            .as_encoded_bytes()
            .ends_with(b"_proxy")
        {
            launch.sandbox.variables.insert(name.clone(), value.clone());
        }
    }
    Ok(())
}
