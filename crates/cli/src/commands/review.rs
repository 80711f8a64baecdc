//! `ringfence review`: has a model review a commit, a range or a patch.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use ringfence_base::paths::read_limited;
use ringfence_base::{Error, failed_on};
use ringfence_harness::Choice;
use ringfence_policy::Flags;
use ringfence_policy::harness::{Harness, Mechanism};
use ringfence_workflows::Change;
use ringfence_workflows::review::{Decision, MAX_PATCH_BYTES, Review};

use crate::output::{print, print_json};
use crate::policy_flags::PolicyFlags;
use crate::steps;

pub const EXAMPLES: &str = "\
Examples:
  ringfence review                               # the last commit
  ringfence review --base main                   # all that this branch adds to main
  ringfence review v1.0..v1.1 --format sarif
  git diff HEAD | ringfence review --patch -     # what is not committed yet

The exit status is 0 for approval, 1 if changes are requested, and 125 if there is no valid verdict.";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model (these replace the configuration's [run])")]
pub struct ChoiceFlags {
    #[arg(long, value_name = "NAME", help = Harness::choices())]
    harness: Option<Harness>,
    /// broker, executor, prefix or native-profile
    #[arg(long, value_name = "NAME")]
    mechanism: Option<Mechanism>,
    /// The model, by its vendor's name for it
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// How hard it thinks, such as low or high
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
}

impl ChoiceFlags {
    pub fn choice(&self) -> Choice {
        let Self {
            harness,
            mechanism,
            model,
            effort,
        } = self;
        Choice {
            harness: *harness,
            mechanism: *mechanism,
            model: model.clone(),
            effort: effort.clone(),
        }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// A commit, or a range A..B [default: HEAD]
    #[arg(value_name = "REV")]
    revision: Option<OsString>,
    /// Review all that REV has gained since it parted from this one; with --patch, what that applies to
    #[arg(long, value_name = "REV")]
    base: Option<OsString>,
    /// Review this patch; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "revision")]
    patch: Option<PathBuf>,
    /// How to print the verdict
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn read_patch(path: &Path) -> Result<Vec<u8>, Error> {
    let limit = MAX_PATCH_BYTES as u64;
    let patch = if path == "-" {
        read_limited(std::io::stdin(), limit)
    } else {
        File::open(path).and_then(|file| read_limited(file, limit))
    };
    let patch = patch.map_err(failed_on("read the patch", path))?;
    if patch.trim_ascii().is_empty() {
        return Err(Error::new(
            "there is no change to review: the patch is empty",
        ));
    }
    Ok(patch)
}

/// The two ends of `A..B` or `A...B`. Either may be empty.
fn split_range(revision: &OsStr) -> Option<(&str, &str)> {
    let revision = revision.to_str()?;
    // `:/TEXT` names a commit by its message, in which dots do not make a range.
    if revision.starts_with(":/") {
        return None;
    }
    let (base, head) = revision.split_once("..")?;
    Some((base, head.strip_prefix('.').unwrap_or(head)))
}

/// As in git, a revision that is left out means `HEAD`.
fn or_head(revision: &OsStr) -> OsString {
    if revision.is_empty() {
        "HEAD".into()
    } else {
        revision.to_os_string()
    }
}

impl Arguments {
    fn change(&self) -> Result<Change, Error> {
        // An unset variable in a script must not turn a branch's review into that of one commit.
        if [&self.base, &self.revision]
            .into_iter()
            .flatten()
            .any(|name| name.is_empty())
        {
            return Err(Error::new("a revision is empty"));
        }
        if let Some(path) = &self.patch {
            return Ok(Change::Patch {
                base: or_head(self.base.as_deref().unwrap_or_default()),
                patch: read_patch(path)?,
            });
        }
        let revision = or_head(self.revision.as_deref().unwrap_or_default());
        if let Some((base, head)) = split_range(&revision) {
            if self.base.is_some() {
                return Err(Error::new("a range has its own base").help("leave out `--base`"));
            }
            return Ok(Change::Since {
                base: or_head(OsStr::new(base)),
                head: or_head(OsStr::new(head)),
            });
        }
        match &self.base {
            Some(base) => Ok(Change::Since {
                base: base.clone(),
                head: revision,
            }),
            None => Ok(Change::Commit(revision)),
        }
    }
}

fn run_review(arguments: &Arguments) -> Result<Review, Error> {
    let run_context = arguments.policy.resolve_with(Flags {
        ignores_untrusted_project: true,
        ..Flags::default()
    })?;
    let options = arguments.policy.options();
    let choice = arguments.choice.choice();
    let change = arguments.change()?;
    Ok(Review::run(
        &run_context,
        &options,
        &choice,
        &change,
        steps::PROGRESS,
    ))
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let review = run_review(arguments).unwrap_or_else(Review::failed);
    steps::finish();
    let format = if arguments.json {
        Format::Json
    } else {
        arguments.format
    };
    match format {
        Format::Text => print(&review.text()?)?,
        Format::Json => print_json(&review.json())?,
        Format::Sarif => print_json(&review.sarif()?)?,
    }
    if review.decision()? == Decision::Approve {
        Ok(0)
    } else {
        Ok(1)
    }
}
