//! `ringfence log`: prints the audit log.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ringfence_approval::audit;
use ringfence_base::state::{State, timestamp};
use ringfence_base::text::{escaped, unescaped};
use ringfence_base::{Context, Error};
use serde_json::Value;

use crate::output::{print, warn};

const EVENTS: [&str; 15] = [
    "answer",
    "broker",
    "denial",
    "denials-omitted",
    "end",
    "harness",
    "launch",
    "override",
    "probe",
    "question",
    "refusal",
    "review",
    "revoke",
    "task",
    "trust",
];

#[derive(Clone, Copy)]
enum Style {
    /// `VALUE`
    Bare,
    /// `NAME=VALUE`
    Named,
}

/// The fields that a line shows, in this order.
const SHOWN: [(&str, Style); 15] = [
    ("id", Style::Bare),
    ("job", Style::Named),
    ("kind", Style::Bare),
    ("operation", Style::Bare),
    ("command", Style::Bare),
    ("subject", Style::Bare),
    ("path", Style::Bare),
    ("outcome", Style::Bare),
    ("exit_status", Style::Named),
    ("allowed", Style::Named),
    ("scope", Style::Bare),
    ("by", Style::Named),
    ("count", Style::Named),
    ("policy", Style::Named),
    ("why", Style::Named),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Only those of the workspace DIR
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Only events of this kind; can be repeated
    #[arg(long, value_name = "KIND", value_parser = EVENTS)]
    event: Vec<String>,
    /// Only those of one run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only those of the last TIME, such as 2h
    #[arg(long, value_name = "TIME", value_parser = crate::units::duration)]
    since: Option<Duration>,
    /// Only the last N; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    last: usize,
    /// Print the entries whole, as JSON Lines
    #[arg(long)]
    json: bool,
}

/// A text was escaped when it was written. It is decoded and escaped again, in case the file has been tampered with.
fn field_text(value: &Value) -> String {
    match value.as_str() {
        Some(text) => escaped(unescaped(text).unwrap_or_else(|| text.into())),
        None => escaped(value.to_string()),
    }
}

fn line(entry: &Value) -> String {
    let [time, run, event] = ["time", "run", "event"].map(|name| field_text(&entry[name]));
    let mut line = format!("{time}  {run}  {event:8}");
    for (name, style) in SHOWN {
        if entry[name].is_null() {
            continue;
        }
        let text = field_text(&entry[name]);
        line += &match style {
            Style::Bare => format!("  {text}"),
            Style::Named => format!("  {name}={text}"),
        };
    }
    if entry["full_access"] == true {
        line += "  FULL ACCESS";
    }
    line + "\n"
}

/// The entries that the flags ask for, with each value as the log writes it.
struct Filter<'a> {
    workspace: Option<String>,
    run: Option<&'a str>,
    events: &'a [String],
    since: Option<String>,
}

impl<'a> Filter<'a> {
    fn of(arguments: &'a Arguments, context: &Context) -> Result<Self, Error> {
        let workspace = match &arguments.workspace {
            Some(dir) => Some(escaped(context.workspace_root(Some(dir))?)),
            None => None,
        };
        let since = arguments
            .since
            .and_then(|age| SystemTime::now().checked_sub(age));
        Ok(Self {
            workspace,
            run: arguments.run.as_deref(),
            events: &arguments.event,
            since: since.map(timestamp),
        })
    }

    fn matches(&self, entry: &Value) -> bool {
        self.workspace.as_ref().is_none_or(|workspace| entry["workspace"] == **workspace)
            && self.run.is_none_or(|run| entry["run"] == run)
            && (self.events.is_empty() || self.events.iter().any(|event| entry["event"] == **event))
            // Timestamps sort as text, and `None` sorts before all of them.
            && self.since.as_deref() <= entry["time"].as_str()
    }
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let filter = Filter::of(arguments, &context)?;
    let mut lines = VecDeque::new();
    let damaged = audit::read(&State::of(&context), |entry| {
        if !filter.matches(&entry) {
            return;
        }
        lines.push_back(if arguments.json {
            format!("{entry}\n")
        } else {
            line(&entry)
        });
        if arguments.last != 0 && lines.len() > arguments.last {
            lines.pop_front();
        }
    })?;
    if damaged > 0 {
        warn(&format!("{damaged} damaged lines of the log are left out"));
    }
    print(&String::from_iter(lines))?;
    Ok(0)
}
