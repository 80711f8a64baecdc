//! `ringfence log`.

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
/// The fields that a line shows, in this order. Those with `true` are shown with their name.
const SHOWN: [(&str, bool); 15] = [
    ("id", false),
    ("job", true),
    ("kind", false),
    ("operation", false),
    ("command", false),
    ("subject", false),
    ("path", false),
    ("outcome", false),
    ("exit_status", true),
    ("allowed", true),
    ("scope", false),
    ("by", true),
    ("count", true),
    ("policy", true),
    ("why", true),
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

fn line(entry: &Value) -> String {
    // The texts were escaped when they were written, unless the file has been tampered with.
    let text = |value: &Value| {
        value.as_str().map_or_else(
            || escaped(value.to_string()),
            |text| escaped(unescaped(text).unwrap_or_else(|| text.into())),
        )
    };
    let fields =
        SHOWN
            .iter()
            .filter(|(name, _)| !entry[name].is_null())
            .map(|&(name, is_named)| match is_named {
                true => format!("  {name}={}", text(&entry[name])),
                false => format!("  {}", text(&entry[name])),
            });
    let loud = if entry["full_access"] == true {
        "  FULL ACCESS"
    } else {
        ""
    };
    format!(
        "{}  {}  {:8}{}{loud}\n",
        text(&entry["time"]),
        text(&entry["run"]),
        text(&entry["event"]),
        fields.collect::<String>()
    )
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let workspace = arguments
        .workspace
        .as_deref()
        .map(|dir| context.workspace_root(Some(dir)).map(escaped))
        .transpose()?;
    let since = arguments
        .since
        .and_then(|time| SystemTime::now().checked_sub(time))
        .map(timestamp);
    let mut lines = VecDeque::new();
    let damaged = audit::read(&State::of(&context), |entry| {
        let is = |name: &str, wanted: &Option<String>| {
            wanted.as_ref().is_none_or(|wanted| entry[name] == **wanted)
        };
        if is("workspace", &workspace)
            && is("run", &arguments.run)
            && (arguments.event.is_empty()
                || arguments
                    .event
                    .iter()
                    .any(|event| entry["event"] == **event))
            && since.as_deref() <= entry["time"].as_str()
        {
            lines.push_back(if arguments.json {
                format!("{entry}\n")
            } else {
                line(&entry)
            });
            (arguments.last != 0 && lines.len() > arguments.last).then(|| lines.pop_front());
        }
    })?;
    if damaged > 0 {
        warn(&format!("{damaged} damaged lines of the log are left out"));
    }
    print(&lines.into_iter().collect::<String>()).map(|()| 0)
}
