//! The tools that the agent sees, and their arguments.

use std::path::{Component, Path};
use std::time::Duration;

use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_policy::grants::Resource;
use ringfence_policy::network::Destination;
use ringfence_run::RunContext;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::frames::{Command, Task};
use crate::job::Work;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
pub const FILE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SECONDS: f64 = 30.0 * 24.0 * 3600.0;
/// The kernel's limit on one argument.
const MAX_COMMAND: usize = (128 << 10) - 1;
const MAX_PATH: usize = 4096;
/// How many characters of a parser's error are shown. It may quote the arguments.
const MAX_ERROR: usize = 500;
const DEFAULT_LINES: usize = 2000;

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`command` must be a string, or a list of strings"
)]
enum CommandLine {
    Script(String),
    Argv(Vec<String>),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Permission {
    Write,
    Host,
    GitCommit,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunCommand {
    command: CommandLine,
    cwd: Option<String>,
    timeout_seconds: Option<f64>,
    terminal: Option<bool>,
    background: Option<bool>,
    full_access: Option<bool>,
    justification: Option<String>,
}

/// Each tool with its arguments, as the model sends them.
#[derive(Deserialize)]
#[serde(
    tag = "name",
    content = "arguments",
    rename_all = "snake_case",
    deny_unknown_fields
)]
enum Arguments {
    RunCommand(RunCommand),
    Wait {
        job: u64,
        seconds: Option<f64>,
    },
    SendInput {
        job: u64,
        text: Option<String>,
        close: Option<bool>,
    },
    Stop {
        job: u64,
    },
    ReadFile {
        path: String,
        first_line: Option<usize>,
        lines: Option<usize>,
    },
    WriteFile {
        path: String,
        content: String,
    },
    EditFile {
        path: String,
        old: String,
        new: String,
        all: Option<bool>,
    },
    ListFiles {
        path: Option<String>,
        depth: Option<usize>,
    },
    RequestPermission {
        kind: Permission,
        subject: Option<String>,
        justification: String,
    },
}

/// A tool call whose arguments have been checked.
pub enum Call {
    Start {
        work: Work,
        background: bool,
    },
    Wait {
        job: u64,
        max_wait: Option<Duration>,
    },
    Input {
        job: u64,
        text: String,
        close: bool,
    },
    Stop {
        job: u64,
    },
}

fn duration(seconds: Option<f64>) -> Result<Option<Duration>, String> {
    match seconds {
        None => Ok(None),
        Some(seconds) if (0.0..=MAX_SECONDS).contains(&seconds) => {
            Ok(Some(Duration::from_secs_f64(seconds)))
        }
        Some(_) => Err(format!("seconds must be from 0 to {MAX_SECONDS}")),
    }
}

fn check_path(path: &str) -> Result<(), String> {
    if path.is_empty() || path.len() > MAX_PATH || path.contains('\0') {
        return Err(format!("a path has from 1 to {MAX_PATH} bytes, and no NUL"));
    }
    Ok(())
}

/// Checks `path`, and replaces a leading `~` with the home directory.
fn expanded_path(run_context: &RunContext, path: String) -> Result<String, String> {
    check_path(&path)?;
    if !Path::new(&path).starts_with("~") {
        return Ok(path);
    }
    if let Ok(expanded) = run_context
        .sources
        .context
        .absolute(path.as_ref(), Path::new("/"))
        && let Some(expanded) = expanded.to_str()
    {
        return Ok(expanded.to_owned());
    }
    Err("`~` cannot be expanded here".to_owned())
}

fn required_subject(subject: Option<String>) -> Result<String, String> {
    let subject = subject.ok_or("this kind needs a `subject`")?;
    check_path(&subject)?;
    Ok(subject)
}

fn host_resource(host: &str) -> Result<Resource, String> {
    let to = Destination::parse(host, 443).map_err(|why| format!("`{}` {why}", escaped(host)))?;
    Ok(Resource::host(&to))
}

fn write_resource(run_context: &RunContext, path: &str) -> Result<Resource, String> {
    let policy = &run_context.policy;
    let path = run_context
        .sources
        .context
        .absolute(Path::new(path), &policy.start_dir)
        .map_err(|error| error.message().to_owned())?;
    // Following a link would tell the agent of places that it may not see.
    let resolved = resolve(&path);
    if !resolved.links.is_empty() || path.components().any(|part| part == Component::ParentDir) {
        return Err("name the path without symlinks or `..`".to_owned());
    }
    if resolved.path == policy.workspace.join(".git") {
        return Ok(Resource::GitCommit);
    }
    Ok(Resource::Write(resolved.path))
}

impl CommandLine {
    fn into_argv(self) -> Result<Vec<String>, String> {
        let argv = match self {
            Self::Script(script) => vec!["bash".to_owned(), "-c".to_owned(), script],
            Self::Argv(argv) => argv,
        };
        let size: usize = argv.iter().map(String::len).sum();
        if argv.is_empty() || size > MAX_COMMAND || argv.iter().any(|word| word.contains('\0')) {
            return Err(format!(
                "a command has from 1 to {MAX_COMMAND} bytes, and no NUL; write a longer one to a file"
            ));
        }
        Ok(argv)
    }
}

impl RunCommand {
    fn into_call(
        self,
        run_context: &RunContext,
        max_timeout: Option<Duration>,
    ) -> Result<Call, String> {
        let argv = self.command.into_argv()?;
        let terminal = self.terminal.unwrap_or(false);
        let background = self.background.unwrap_or(false);
        let full_access = self.full_access.unwrap_or(false);
        let takes_input = terminal || background;
        if full_access && self.justification.is_none() {
            return Err("`full_access` needs a `justification`".to_owned());
        }
        if full_access && takes_input {
            return Err("a command with `full_access` takes no later input, so it cannot have `terminal` or `background`".to_owned());
        }
        let mut timeout = duration(self.timeout_seconds)?;
        if timeout.is_none() && !background {
            timeout = Some(DEFAULT_TIMEOUT);
        }
        let cwd = match self.cwd {
            Some(cwd) => Some(expanded_path(run_context, cwd)?),
            None => None,
        };
        let work = Work::Command {
            command: Command {
                argv,
                cwd,
                terminal,
                takes_input,
                ..Command::default()
            },
            screened_argv: None,
            full_access,
            justification: self.justification,
            timeout: [timeout, max_timeout].into_iter().flatten().min(),
        };
        Ok(Call::Start { work, background })
    }
}

impl Call {
    fn of_file_task(task: Task) -> Self {
        Self::Start {
            work: Work::File {
                task,
                timeout: FILE_TIMEOUT,
            },
            background: false,
        }
    }
}

/// Checks a call of the tool `name`. `max_timeout` caps every command's time. An error is for the agent.
pub fn parse(
    run_context: &RunContext,
    max_timeout: Option<Duration>,
    name: &str,
    arguments: Value,
) -> Result<Call, String> {
    let arguments = match serde_json::from_value(json!({ "name": name, "arguments": arguments })) {
        Ok(arguments) => arguments,
        Err(error) => return Err(escaped(error.to_string()).chars().take(MAX_ERROR).collect()),
    };
    let call = match arguments {
        Arguments::RunCommand(command) => command.into_call(run_context, max_timeout)?,
        Arguments::Wait { job, seconds } => Call::Wait {
            job,
            max_wait: duration(seconds)?,
        },
        Arguments::SendInput { job, text, close } => Call::Input {
            job,
            text: text.unwrap_or_default(),
            close: close.unwrap_or(false),
        },
        Arguments::Stop { job } => Call::Stop { job },
        Arguments::ReadFile {
            path,
            first_line,
            lines,
        } => Call::of_file_task(Task::Read {
            path: expanded_path(run_context, path)?,
            first_line: first_line.unwrap_or(1).max(1),
            lines: lines.unwrap_or(DEFAULT_LINES).max(1),
        }),
        Arguments::WriteFile { path, content } => Call::of_file_task(Task::Write {
            path: expanded_path(run_context, path)?,
            content,
        }),
        Arguments::EditFile { old, .. } if old.is_empty() => {
            return Err("`old` is empty".to_owned());
        }
        Arguments::EditFile {
            path,
            old,
            new,
            all,
        } => Call::of_file_task(Task::Edit {
            path: expanded_path(run_context, path)?,
            old,
            new,
            all: all.unwrap_or(false),
        }),
        Arguments::ListFiles { path, depth } => Call::of_file_task(Task::List {
            path: expanded_path(run_context, path.unwrap_or_else(|| ".".to_owned()))?,
            depth: depth.unwrap_or(1),
        }),
        Arguments::RequestPermission {
            kind,
            subject,
            justification,
        } => {
            let resource = match kind {
                Permission::GitCommit => Resource::GitCommit,
                Permission::Host => host_resource(&required_subject(subject)?)?,
                Permission::Write => write_resource(run_context, &required_subject(subject)?)?,
            };
            Call::Start {
                work: Work::Permission {
                    resource,
                    justification,
                },
                background: false,
            }
        }
    };
    Ok(call)
}

/// The tools for a harness that keeps its own way to run commands.
pub const FILE_TOOLS: [&str; 5] = [
    "read_file",
    "write_file",
    "edit_file",
    "list_files",
    "request_permission",
];

/// Every tool, as MCP lists it.
pub fn definitions() -> Vec<Value> {
    serde_json::from_str(include_str!("tools.json")).unwrap_or_default()
}
