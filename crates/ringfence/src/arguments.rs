//! The command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use ringfence_policy::{Context, Error, Flags, GitAccess, Mode, Policy};
use ringfence_sandbox::{Limits, Options, Part};

use crate::{output, units};

/// The boundary around a coding agent
#[derive(Parser)]
#[command(name = "ringfence", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Confine a command and all that it starts
    #[command(after_help = "\
Examples:
  ringfence run -- cargo test
  ringfence run --git commit --deny '**/.env' -- bash
  ringfence run --allow-host registry.example.com --timeout 10m -- npm ci

The exit status is the command's own, or 128+N for a signal, 124 for a time-out,
125 if Ringfence fails or refuses, 126 and 127 as in a shell.")]
    Run(Run),
    /// Show the effective policy, or the verdict for one path or host, with each rule's origin
    Explain(Explain),
    /// Show what this host enforces, and how to get the rest
    Doctor(Doctor),
    /// Manage the package caches that each workspace has to itself
    #[command(subcommand)]
    Cache(Cache),
}

#[derive(clap::Subcommand)]
pub enum Cache {
    /// Remove this workspace's caches; the host's own are never touched
    Clear {
        /// Those of every workspace
        #[arg(long, conflicts_with = "workspace")]
        all: bool,
        /// Those of the workspace DIR
        #[arg(short = 'C', value_name = "DIR")]
        workspace: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Run {
    /// Write the outcome, with every denial, to FILE as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Explain {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// List the built-in rules for paths that do not exist, too
    #[arg(long)]
    pub all: bool,
    /// A file or directory, which need not exist; or a host, HOST:PORT or URL
    #[arg(value_name = "PATH|HOST")]
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Do without that part, as on a host that lacks it
    #[arg(long, value_name = "PART")]
    pub without: Vec<Without>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Without {
    Namespaces,
    Gate,
}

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
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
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
    /// Do without that part, as on a host that lacks it
    #[arg(long, value_name = "PART")]
    without: Vec<Without>,
}

fn variable(text: OsString) -> Result<(OsString, Option<OsString>), &'static str> {
    let mut parts =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    Ok((parts.next().filter(|name| !name.is_empty()).ok_or("the name is missing")?, parts.next()))
}

impl PolicyFlags {
    /// Also prints the policy's warnings.
    pub fn resolve(&self) -> Result<Policy, Error> {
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
            variables: self.env.clone(),
        };
        let policy = Policy::resolve(&flags, &Context::of_this_process()?)?;
        policy.warnings.iter().for_each(|warning| output::say(format_args!("ringfence: {warning}")));
        Ok(policy)
    }

    pub fn options(&self) -> Options {
        let limits = Limits { timeout: self.timeout, memory: self.memory, pids: self.pids };
        Options { without: parts(&self.without), limits }
    }
}
