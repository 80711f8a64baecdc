//! The flags that make up a policy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ringfence_base::{Context, Error};
use ringfence_policy::approvals::ApprovalPolicy;
use ringfence_policy::{Flags, GitAccess, Mode};
use ringfence_run::RunContext;
use ringfence_sandbox::{Limits, Options, Part};

use crate::{output, units};

#[derive(Clone, Copy, ValueEnum)]
pub enum Without {
    Namespaces,
    Gate,
}

/// The parts of the sandbox that `--without` turns off.
pub fn parts(without: &[Without]) -> Vec<Part> {
    let part = |without: &Without| match without {
        Without::Namespaces => Part::Namespaces,
        Without::Gate => Part::Gate,
    };
    without.iter().map(part).collect()
}

#[derive(Args)]
#[command(next_help_heading = "Policy (a relative PATH or GLOB starts at the workspace)")]
pub struct PolicyFlags {
    /// read-only, workspace-write or danger-full-access
    #[arg(short, long, value_name = "MODE")]
    sandbox: Option<Mode>,
    /// Use a named permission profile
    #[arg(short = 'P', long, value_name = "NAME")]
    profile: Option<String>,
    /// Read FILE in place of the user's config.toml; Codex's will do
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Make DIR the workspace, and start there
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Make PATH readable, and no more
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make PATH writable
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Make matching paths unreadable and unwritable
    #[arg(long, value_name = "PATH|GLOB")]
    deny: Vec<PathBuf>,
    /// Hide only what the deny rules match at launch; reads are then faster
    #[arg(long)]
    deny_snapshot: bool,
    /// read, or commit: git may write, but leave nothing that it would run on the host
    #[arg(long, value_name = "ACCESS")]
    git: Option<GitAccess>,
    /// Open the network; unfiltered, unless there are rules on hosts
    #[arg(long)]
    net: bool,
    /// Open the network to matching hosts only: example.com, *.example.com, **.example.com, localhost:5432
    #[arg(long, value_name = "PATTERN[:PORT]")]
    allow_host: Vec<String>,
    /// Refuse matching hosts, whatever allows them
    #[arg(long, value_name = "PATTERN[:PORT]")]
    deny_host: Vec<String>,
    /// Expose one of the command's ports on the host's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Allow connections to one socket of the host
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<PathBuf>,
    /// Expose one device, such as a GPU
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Let every escape sequence reach the terminal, even one that sets the clipboard
    #[arg(long)]
    allow_terminal_escapes: bool,
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(parse_variable))]
    env: Vec<(OsString, Option<OsString>)>,
    /// End the command after this long, such as 30s or 10m
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Limit the memory of all its processes together, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// Limit the number of its processes and threads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=4_194_304))]
    pids: Option<u64>,
    /// untrusted, on-request or never
    #[arg(short = 'a', long, value_name = "POLICY")]
    ask_for_approval: Option<ApprovalPolicy>,
    /// Run with no sandbox and no questions
    #[arg(long, visible_alias = "yolo", conflicts_with_all = ["sandbox", "profile", "ask_for_approval"])]
    dangerously_bypass_approvals_and_sandbox: bool,
    /// Do without that part, as on a host that lacks it
    #[arg(long, value_name = "PART")]
    without: Vec<Without>,
}

/// Parses `NAME` or `NAME=VALUE`.
fn parse_variable(text: OsString) -> Result<(OsString, Option<OsString>), &'static str> {
    let mut parts = text
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    if name.is_empty() {
        return Err("the name is missing");
    }
    let value = parts.next().map(OsStr::to_os_string);
    Ok((name.to_os_string(), value))
}

impl PolicyFlags {
    /// Resolves the policy and prints its warnings. With `asks_by_default`, the approval policy is
    /// `on-request` unless a flag or a file chooses another.
    pub fn resolve(&self, asks_by_default: bool) -> Result<RunContext, Error> {
        self.resolve_with(Flags {
            asks_by_default,
            ..Flags::default()
        })
    }

    /// Like [`Self::resolve`]. `others` supplies the fields of [`Flags`] that no flag sets.
    pub fn resolve_with(&self, others: Flags) -> Result<RunContext, Error> {
        self.resolve_in(&Context::of_this_process()?, others)
    }

    /// Like [`Self::resolve_with`], but in `context` and not in this process's own.
    pub fn resolve_in(&self, context: &Context, others: Flags) -> Result<RunContext, Error> {
        let flags = Flags {
            mode: self.sandbox,
            profile: self.profile.clone(),
            config: self.config.clone(),
            workspace: self.workspace.clone(),
            read: self.read.clone(),
            write: self.write.clone(),
            deny: self.deny.clone(),
            deny_snapshot: self.deny_snapshot,
            git: self.git,
            network: self.net,
            allow_hosts: self.allow_host.clone(),
            deny_hosts: self.deny_host.clone(),
            published: self.publish.iter().copied().collect(),
            sockets: self.allow_socket.clone(),
            devices: self.device.clone(),
            terminal_escapes: self.allow_terminal_escapes,
            variables: self.env.clone(),
            approval: self.ask_for_approval,
            bypass: self.dangerously_bypass_approvals_and_sandbox,
            ..others
        };
        let run_context = RunContext::load(&flags, context)?;
        for warning in &run_context.policy.warnings {
            output::warn(warning);
        }
        if flags.bypass {
            let warning = if run_context.policy.is_unconfined() {
                "WARNING: there is NO SANDBOX and NO APPROVAL. Commands can do all that you can."
            } else {
                "WARNING: there is NO APPROVAL, and no sandbox but for what is explicitly denied."
            };
            output::warn(warning);
        }
        Ok(run_context)
    }

    pub fn options(&self) -> Options {
        let limits = Limits {
            timeout: self.timeout,
            memory: self.memory,
            pids: self.pids,
        };
        Options {
            without: parts(&self.without),
            limits,
            is_proved: false,
        }
    }
}
