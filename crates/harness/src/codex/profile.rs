//! Ringfence's policy as a permission profile for Codex's own sandbox.

use std::path::Path;

use ringfence_base::Error;
use ringfence_base::paths::Found;
use ringfence_policy::approvals::ApprovalPolicy;
use ringfence_policy::{Access, Kind};
use serde_json::{Map, Value, json};

use super::config::Config;
use crate::isolation::{Launch, LaunchContext};

pub const NAME: &str = "ringfence";

pub fn add(
    launch_context: &LaunchContext<'_>,
    config: &mut Config,
    launch: &mut Launch,
    [home, package]: [&Path; 2],
) -> Result<(), Error> {
    let mut policy = (*launch_context.run_context.policy).clone();
    policy.draw(&launch.veil, &launch_context.run_context.sources.context)?;
    policy.close_toolchains();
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
    let rules = &policy.rules;
    // Its masks cover only what exists at launch, so commands read only what is granted by name.
    let is_granted =
        |path: &Path| rules.around(path).path.parent().is_some() || path.starts_with("/etc");
    for rule in rules
        .iter()
        .skip(1)
        .chain(rules.globs().iter().map(|glob| &glob.rule))
    {
        let around = rules.around(&rule.path).access;
        let is_moot = match (rule.access, rule.found) {
            _ if rules.at(&rule.path).is_none() => false,
            (_, Found::Absent) => around != Access::Write,
            (Access::Deny, _) => around == Access::Deny || !is_granted(&rule.path),
            _ => rule.kind != Kind::Entry && around == rule.access,
        };
        match rule.kind {
            Kind::Kernel | Kind::Device | Kind::Socket | Kind::Private => None,
            _ if is_moot => None,
            // Codex has no git guard.
            Kind::Repository => set(&rule.path, Access::Read),
            // It covers a missing name with an empty file, so it can take only the first one on the way.
            _ if rule.found == Found::Absent && rules.at(&rule.path).is_some() => set(
                rule.path
                    .ancestors()
                    .take_while(|dir| !dir.exists())
                    .last()
                    .unwrap_or(&rule.path),
                rule.access,
            ),
            _ => set(&rule.path, rule.access),
        };
    }
    for dir in [
        super::real_home(launch_context.run_context),
        launch_context.run_context.sources.context.state_dir(),
    ]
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

    let variables = policy
        .variables
        .iter()
        .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), json!(value.to_str()?))));
    let mut variables: Map<String, Value> = variables.collect();
    variables.insert("TMPDIR".into(), temp.path().to_string_lossy().into());
    config.set(json!({
        "default_permissions": NAME, "allow_login_shell": false,
        "permissions": { NAME: { "filesystem": files, "network": { "enabled": policy.shares_network() } } },
        "shell_environment_policy": { "inherit": "none", "set": variables },
    }));
    launch.dirs.push(temp);
    launch.is_native = true;
    // With no proxy of ours in between, it needs the host's.
    let is_proxy = |name: &std::ffi::OsStr| {
        name.to_ascii_lowercase()
            .as_encoded_bytes()
            .ends_with(b"_proxy")
    };
    launch.enclosure.variables.extend(
        launch_context
            .run_context
            .sources
            .context
            .variables
            .iter()
            .filter(|(name, _)| is_proxy(name))
            .cloned(),
    );
    Ok(())
}
