//! Codex, under `broker`, `executor` or `native-profile`. It always runs from a private home.

mod catalog;
mod config;
mod dialogue;
mod executor;
mod home;
mod messages;
mod probe;
mod profile;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringfence_base::{Error, failed_on};
use ringfence_broker::protocol::ExecutorProtocol;
use ringfence_policy::Access;
use ringfence_policy::harness::Mechanism;
use ringfence_run::RunContext;

use self::config::Config;
use super::{Adapter, ProbeAdapter};
use crate::arguments::{allow_named_files, option, refuse, without};
use crate::dialogue::Dialogue;
use crate::launch::{
    ConfigFile, LastMessage, Launch, LaunchRequest, Purpose, Syntax, broker_tools, entries,
};

const NAME: &str = "codex";
const CONFIG_FILE: &str = "config.toml";
/// Makes Codex send its processes and file operations to an executor.
const ENVIRONMENTS_FILE: &str = "environments.toml";
/// The variables that it gets and its commands do not.
const VARIABLES: [&str; 5] = [
    "CODEX_ACCESS_TOKEN",
    "CODEX_API_KEY",
    "CODEX_CA_CERTIFICATE",
    "CODEX_REFRESH_TOKEN_URL_OVERRIDE",
    "OPENAI_*",
];
const REFUSED: [(&[&str], &str); 5] = [
    (
        &["--ignore-user-config"],
        "Codex would then run its commands itself",
    ),
    (
        &["--trust", "--dangerously-bypass-hook-trust"],
        "the repository's servers and hooks would run beside your sign-in",
    ),
    (
        &["--remote", "--cloud", "--worktree"],
        "the work would happen outside the sandbox",
    ),
    (
        &["-s", "--sandbox", "--add-dir", "--approve-for-me"],
        "Ringfence's policy decides: give it `--sandbox` or `--write`, before `--`",
    ),
    (&["-C", "--cd"], "give Ringfence `-C`, before `--`"),
];
/// Subcommands that would change the private home, which is written anew at each launch, or run beside the sign-in.
const MANAGING: [&str; 11] = [
    "agents",
    "exec-server",
    "sandbox",
    "app-server",
    "features",
    "login",
    "logout",
    "mcp",
    "plugin",
    "remote-control",
    "update",
];

/// Each of these works through the sandbox, or touches nothing but the conversation.
const OWN_TOOLS: &str = "apply_patch exec exec_command view_image wait write_stdin
    clock.curr_time clock.sleep list_agent_models tool_search update_plan
    list_mcp_resource_templates list_mcp_resources read_mcp_resource
    goals.create_goal goals.get_goal goals.update_goal
    message_user.request_user_input request_user_input request_user_input_async send_message_to_user_async
    collaboration.followup_task collaboration.interrupt_agent collaboration.list_agents collaboration.send_message
    collaboration.spawn_agent collaboration.wait_agent multi_agent_v1.close_agent multi_agent_v1.resume_agent
    multi_agent_v1.send_input multi_agent_v1.spawn_agent multi_agent_v1.wait_agent";

const OUTPUT: [&str; 2] = ["-o", "--output-last-message"];

pub struct Codex;

/// The user's own directory for Codex.
fn real_home(run: &RunContext) -> Option<PathBuf> {
    NAME.parse::<ringfence_policy::harness::Harness>()
        .ok()?
        .directory(&run.sources.context)
}

/// The directory with Codex's helper programs: that of its executable, or with npm the one above.
fn package_dir(program: &Path) -> PathBuf {
    let beside = program.parent().unwrap_or(Path::new(""));
    match beside.parent() {
        Some(above) if above.join("codex-package.json").exists() => above.to_owned(),
        _ => beside.to_owned(),
    }
}

/// Passes on the user's arguments. Codex writes its last message into the run's directory, since a command could
/// turn the file that the user named into a link to the sign-in.
fn add_arguments(request: &LaunchRequest<'_>, launch: &mut Launch) -> Result<(), Error> {
    let mut passed = without(request.arguments(), &OUTPUT);
    allow_named_files(request, &passed, launch)?;
    if let Some(named) = option(request.arguments(), &OUTPUT) {
        let dir = request.dir.join("output");
        let written = dir.join("message");
        std::fs::create_dir(&dir).map_err(failed_on("make", &dir))?;
        let end = passed
            .iter()
            .position(|word| word == "--")
            .unwrap_or(passed.len());
        passed.splice(end..end, ["-o".into(), written.clone().into()]);
        launch.sandbox.paths.push((dir, Access::Write));
        launch.last_message = Some(LastMessage {
            written,
            wanted: request.policy().start_dir.join(named),
        });
    }
    launch.argv.extend(passed);
    Ok(())
}

impl Adapter for Codex {
    fn name(&self) -> &'static str {
        NAME
    }

    fn executables_in(&self, npm_package: &Path) -> Vec<PathBuf> {
        entries(&npm_package.join("vendor"))
            .map(|target| target.path().join("bin/codex"))
            .collect()
    }

    fn helper_programs(&self) -> &'static [&'static str] {
        &["codex-code-mode-host"]
    }

    fn check_arguments(&self, arguments: &[OsString]) -> Result<(), Error> {
        config::check_overrides(arguments)?;
        refuse(arguments, &REFUSED, &MANAGING)
    }

    fn headless_arguments(&self) -> &'static [&'static str] {
        &["e", "exec", "review"]
    }

    fn usual_model(&self, run: &RunContext, arguments: &[OsString]) -> Option<String> {
        if let Some(model) = option(arguments, &["-m", "--model"]) {
            return Some(model);
        }
        let config = Config::of_user(run, arguments).ok()?;
        config.0["model"].as_str().map(Into::into)
    }

    fn is_signed_in(&self, run: &RunContext) -> bool {
        real_home(run).is_some_and(|home| home.join(home::SIGN_IN).exists())
    }

    fn tools(&self, mechanism: Mechanism) -> Vec<String> {
        match mechanism {
            Mechanism::Broker => broker_tools().collect(),
            _ => OWN_TOOLS.split_whitespace().map(Into::into).collect(),
        }
    }

    fn prepare(&self, request: &LaunchRequest<'_>) -> Result<Launch, Error> {
        let mut config = Config::of_user(request.run, request.arguments())?;
        let mut variables = VARIABLES.map(String::from).to_vec();
        variables.extend(config.key_variables(request));
        let mut launch = request.base_launch(&variables, &config.urls(request))?;
        if let Some(certificate) = request.context().path_in("CODEX_CA_CERTIFICATE") {
            launch
                .sandbox
                .paths
                .push((certificate.to_owned(), Access::Read));
        }
        let package = package_dir(&request.resolved.program);
        launch.sandbox.paths.push((package.clone(), Access::Read));

        let home = home::create(request, &config, &mut launch)?;
        config.restrict(request, &home, &mut launch)?;
        match request.mechanism() {
            Mechanism::NativeProfile => {
                profile::add(request, &mut config, &mut launch, &home, &package)?
            }
            Mechanism::Executor => launch.config_files.push(ConfigFile {
                path: home.join(ENVIRONMENTS_FILE),
                syntax: Syntax::Toml,
                content: config::environments(),
            }),
            _ => {
                let catalog = catalog::file(request, &mut launch)?;
                config.0["model_catalog_json"] = catalog.to_string_lossy().into();
            }
        }
        if let Some(name) = request.cache_name {
            let databases = home::databases(request, name, &mut launch)?;
            config.0["sqlite_home"] = databases.to_string_lossy().into();
        }
        launch.config_files.push(ConfigFile {
            path: home.join(CONFIG_FILE),
            syntax: Syntax::Toml,
            content: config.0,
        });
        if let Purpose::Turn { instructions, .. } = request.purpose {
            launch.argv.push("app-server".into());
            launch.session_settings =
                dialogue::thread_settings(request, &launch.sandbox.start_dir, instructions);
        }
        add_arguments(request, &mut launch)?;
        Ok(launch)
    }

    fn converse(
        &self,
        request: &LaunchRequest<'_>,
        dialogue: &mut Dialogue<'_>,
    ) -> Result<String, String> {
        dialogue::run_turn(request, dialogue)
    }

    fn executor_protocol(&self) -> Option<ExecutorProtocol> {
        Some(|sandbox, relay| Box::pin(executor::serve(sandbox, relay)))
    }

    fn probe(&self) -> &'static dyn ProbeAdapter {
        &probe::CodexProbe
    }
}
