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

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`command` must be a string, or a list of strings"
)]
enum Words {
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
#[serde(
    tag = "name",
    content = "arguments",
    rename_all = "snake_case",
    deny_unknown_fields
)]
enum Arguments {
    RunCommand {
        command: Words,
        cwd: Option<String>,
        timeout_seconds: Option<f64>,
        terminal: Option<bool>,
        background: Option<bool>,
        full_access: Option<bool>,
        justification: Option<String>,
    },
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

pub enum Call {
    Start {
        work: Work,
        background: bool,
    },
    Wait {
        job: u64,
        patience: Option<Duration>,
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

fn seconds(number: Option<f64>) -> Result<Option<Duration>, String> {
    match number {
        Some(number) if !(0.0..=MAX_SECONDS).contains(&number) => {
            Err(format!("seconds must be from 0 to {MAX_SECONDS}"))
        }
        _ => Ok(number.map(Duration::from_secs_f64)),
    }
}

fn checked(path: String) -> Result<String, String> {
    match path.is_empty() || path.len() > MAX_PATH || path.contains('\0') {
        true => Err(format!("a path has from 1 to {MAX_PATH} bytes, and no NUL")),
        false => Ok(path),
    }
}

fn resource(
    run_context: &RunContext,
    kind: Permission,
    subject: Option<String>,
) -> Result<Resource, String> {
    let subject = || checked(subject.ok_or("this kind needs a `subject`")?);
    match kind {
        Permission::GitCommit => Ok(Resource::GitCommit),
        Permission::Host => {
            let host = subject()?;
            let to = Destination::parse(&host, 443)
                .map_err(|why| format!("`{}` {why}", escaped(&host)))?;
            Ok(Resource::host(&to))
        }
        Permission::Write => {
            let path = run_context
                .sources
                .context
                .absolute(Path::new(&subject()?), &run_context.policy.start_dir);
            let path = path.map_err(|error| error.message().to_owned())?;
            // Following a link would tell the agent of places that it may not see.
            let at = resolve(&path);
            if !at.links.is_empty() || path.components().any(|part| part == Component::ParentDir) {
                return Err("name the path without symlinks or `..`".to_owned());
            }
            Ok(if at.path == run_context.policy.workspace.join(".git") {
                Resource::GitCommit
            } else {
                Resource::Write(at.path)
            })
        }
    }
}

/// `longest` caps every command's time.
pub fn parse(
    run_context: &RunContext,
    longest: Option<Duration>,
    name: &str,
    arguments: Value,
) -> Result<Call, String> {
    let arguments = serde_json::from_value(json!({ "name": name, "arguments": arguments }));
    let checked = |path: String| match checked(path)? {
        path if Path::new(&path).starts_with("~") => {
            let path = run_context
                .sources
                .context
                .absolute(path.as_ref(), Path::new("/"))
                .ok();
            path.and_then(|path| path.into_os_string().into_string().ok())
                .ok_or("`~` cannot be expanded here".to_owned())
        }
        path => Ok(path),
    };
    let file = |task| Call::Start {
        work: Work::File {
            task,
            timeout: FILE_TIMEOUT,
        },
        background: false,
    };
    Ok(
        match arguments.map_err(|error| {
            escaped(error.to_string())
                .chars()
                .take(500)
                .collect::<String>()
        })? {
            Arguments::RunCommand {
                command,
                cwd,
                timeout_seconds,
                terminal,
                background,
                full_access,
                justification,
            } => {
                let argv = match command {
                    Words::Script(script) => vec!["bash".to_owned(), "-c".to_owned(), script],
                    Words::Argv(argv) => argv,
                };
                if argv.is_empty()
                    || argv.iter().map(String::len).sum::<usize>() > MAX_COMMAND
                    || argv.iter().any(|word| word.contains('\0'))
                {
                    return Err(format!(
                        "a command has from 1 to {MAX_COMMAND} bytes, and no NUL; write a longer one to a file"
                    ));
                }
                let [terminal, background, full_access] =
                    [terminal, background, full_access].map(|switch| switch == Some(true));
                if full_access && justification.is_none() {
                    return Err("`full_access` needs a `justification`".to_owned());
                }
                if full_access && (terminal || background) {
                    return Err("a command with `full_access` takes no later input, so it cannot have `terminal` or `background`".to_owned());
                }
                let wanted = seconds(timeout_seconds)?.or((!background).then_some(DEFAULT_TIMEOUT));
                let timeout = wanted.into_iter().chain(longest).min();
                let cwd = cwd.map(checked).transpose()?;
                let command = Command {
                    argv,
                    cwd,
                    terminal,
                    takes_input: terminal || background,
                    ..Command::default()
                };
                let work = Work::Command {
                    command,
                    meant: None,
                    full_access,
                    justification,
                    timeout,
                };
                Call::Start { work, background }
            }
            Arguments::Wait {
                job,
                seconds: patience,
            } => Call::Wait {
                job,
                patience: seconds(patience)?,
            },
            Arguments::SendInput { job, text, close } => Call::Input {
                job,
                text: text.unwrap_or_default(),
                close: close == Some(true),
            },
            Arguments::Stop { job } => Call::Stop { job },
            Arguments::ReadFile {
                path,
                first_line,
                lines,
            } => file(Task::Read {
                path: checked(path)?,
                first_line: first_line.unwrap_or(1).max(1),
                lines: lines.unwrap_or(2000).max(1),
            }),
            Arguments::WriteFile { path, content } => file(Task::Write {
                path: checked(path)?,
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
            } => file(Task::Edit {
                path: checked(path)?,
                old,
                new,
                all: all == Some(true),
            }),
            Arguments::ListFiles { path, depth } => file(Task::List {
                path: checked(path.unwrap_or_else(|| ".".to_owned()))?,
                depth: depth.unwrap_or(1),
            }),
            Arguments::RequestPermission {
                kind,
                subject,
                justification,
            } => Call::Start {
                work: Work::Permission {
                    resource: resource(run_context, kind, subject)?,
                    justification,
                },
                background: false,
            },
        },
    )
}

/// For a harness that keeps its own way to run commands.
pub const FILE_TOOLS: [&str; 5] = [
    "read_file",
    "write_file",
    "edit_file",
    "list_files",
    "request_permission",
];

/// As MCP lists them.
pub fn definitions() -> Vec<Value> {
    serde_json::from_str(include_str!("tools.json")).unwrap_or_default()
}
