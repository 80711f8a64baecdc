//! Codex, under `broker`, `executor` or `native-profile`. It always runs from a private home.

mod catalog;
mod config;
mod dialogue;
mod home;
mod profile;

use std::ffi::OsString;
use std::path::PathBuf;

use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;
use ringfence_policy::harness::Mechanism;
use ringfence_probe::Protection;
use ringfence_run::RunContext;

use self::config::Config;
use crate::arguments::{admit_files, option, refuse, without};
use crate::dialogue::Dialogue;
use crate::isolation::{Isolation, Launch, LaunchContext, Purpose, our_tools};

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
/// They would change the private home, which is written anew at each launch, or run beside the sign-in.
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

pub fn real_home(run_context: &RunContext) -> Option<PathBuf> {
    let context = &run_context.sources.context;
    context
        .path_in("CODEX_HOME")
        .map(Into::into)
        .or_else(|| Some(context.home()?.join(".codex")))
}

pub fn check_arguments(arguments: &[OsString]) -> Result<(), Error> {
    config::check_overrides(arguments).and_then(|()| refuse(arguments, &REFUSED, &MANAGING))
}

impl Isolation for Codex {
    fn usual_model(&self, run_context: &RunContext, arguments: &[OsString]) -> Option<String> {
        let configured = || {
            Some(
                Config::of_user(run_context, arguments).ok()?.0["model"]
                    .as_str()?
                    .to_owned(),
            )
        };
        option(arguments, &["-m", "--model"]).or_else(configured)
    }

    fn is_signed_in(&self, run_context: &RunContext) -> bool {
        real_home(run_context).is_some_and(|home| home.join("auth.json").exists())
    }

    fn tools(&self, mechanism: Mechanism) -> Vec<String> {
        match mechanism {
            Mechanism::Broker => our_tools().collect(),
            _ => OWN_TOOLS.split_whitespace().map(Into::into).collect(),
        }
    }

    fn prepare(&self, launch_context: &LaunchContext<'_>) -> Result<Launch, Error> {
        let arguments = if let Purpose::Agent(arguments) = launch_context.purpose {
            arguments
        } else {
            &[]
        };
        let mut config = Config::of_user(launch_context.run_context, arguments)?;
        let variables: Vec<_> = VARIABLES
            .iter()
            .map(|&name| name.to_owned())
            .chain(config.variables(launch_context))
            .collect();
        let mut launch = launch_context.launch(&variables, &config.urls(launch_context))?;
        // Its helpers lie beside it, and with npm one level up.
        let beside = launch_context
            .resolved
            .program
            .ancestors()
            .skip(1)
            .take(2)
            .enumerate();
        let package = beside
            .filter(|(level, dir)| *level == 0 || dir.join("codex-package.json").exists())
            .last();
        let package = package.map(|(_, dir)| dir.to_owned()).unwrap_or_default();
        launch.enclosure.paths.push((package.clone(), Access::Read));

        let home = home::furnish(launch_context, &config, &mut launch)?;
        config.restrict(launch_context, &home, &mut launch)?;
        match launch_context.resolved.mechanism {
            _ if !launch_context.has(Protection::Redirection) => {}
            Mechanism::NativeProfile => {
                profile::add(launch_context, &mut config, &mut launch, [&home, &package])?
            }
            Mechanism::Executor => home::write(&home, "environments.toml", config::ENVIRONMENTS)?,
            _ => {}
        }
        if launch_context.resolved.mechanism == Mechanism::Broker
            && launch_context.has(Protection::Tools)
        {
            config.0["model_catalog_json"] = catalog::file(launch_context, &mut launch)?
                .to_string_lossy()
                .into();
        }
        if let Some(duty) = launch_context.duty {
            config.0["sqlite_home"] = home::databases(launch_context, duty, &mut launch)?
                .to_string_lossy()
                .into();
        }
        home::write(&home, "config.toml", &config.text()?)?;
        if !matches!(launch_context.purpose, Purpose::Agent(_)) {
            launch.argv.push("app-server".into());
        }
        let mut passed = without(arguments, &OUTPUT);
        admit_files(launch_context, &passed, &mut launch)?;
        // A command could turn the file that was named into a link to the sign-in.
        if let Some(named) = option(arguments, &OUTPUT) {
            let (dir, file) = (
                launch_context.dir.join("output"),
                launch_context.dir.join("output/message"),
            );
            std::fs::create_dir(&dir).map_err(failed_on("make", &dir))?;
            let end = passed
                .iter()
                .position(|word| word == "--")
                .unwrap_or(passed.len());
            passed.splice(end..end, ["-o".into(), file.clone().into()]);
            launch.enclosure.paths.push((dir, Access::Write));
            launch.output = Some((
                file,
                launch_context.run_context.policy.start_dir.join(named),
            ));
        }
        launch.argv.extend(passed);
        Ok(launch)
    }

    fn converse(
        &self,
        launch_context: &LaunchContext<'_>,
        dialogue: &mut Dialogue<'_>,
    ) -> Result<String, String> {
        dialogue::hold(launch_context, dialogue)
    }
}
