//! `ringfence review`.

use std::ffi::OsString;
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
    let patch = match path == "-" {
        true => read_limited(std::io::stdin(), MAX_PATCH_BYTES as u64),
        false => File::open(path).and_then(|file| read_limited(file, MAX_PATCH_BYTES as u64)),
    };
    let patch = patch.map_err(failed_on("read the patch", path))?;
    match patch.trim_ascii().is_empty() {
        true => Err(Error::new(
            "there is no change to review: the patch is empty",
        )),
        false => Ok(patch),
    }
}

impl Arguments {
    fn change(&self) -> Result<Change, Error> {
        let or_head = |name: &Option<OsString>| {
            name.clone()
                .filter(|name| !name.is_empty())
                .unwrap_or("HEAD".into())
        };
        // An unset variable in a script must not turn a branch's review into that of one commit.
        if [&self.base, &self.revision]
            .into_iter()
            .flatten()
            .any(|name| name.is_empty())
        {
            return Err(Error::new("a revision is empty"));
        }
        let range = self.revision.as_ref().and_then(|revision| {
            revision
                .to_str()
                .filter(|name| !name.starts_with(":/"))?
                .split_once("..")
        });
        Ok(match (&self.patch, range, self.base.clone()) {
            (Some(path), ..) => Change::Patch {
                base: or_head(&self.base),
                patch: read_patch(path)?,
            },
            (_, Some(_), Some(_)) => {
                return Err(Error::new("a range has its own base").help("leave out `--base`"));
            }
            (_, Some((base, head)), None) => {
                let head = head.strip_prefix('.').unwrap_or(head);
                Change::Since {
                    base: or_head(&Some(base.into())),
                    head: or_head(&Some(head.into())),
                }
            }
            (_, None, Some(base)) => Change::Since {
                base,
                head: or_head(&self.revision),
            },
            (_, None, None) => Change::Commit(or_head(&self.revision)),
        })
    }
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let run = || {
        let run_context = arguments.policy.resolve_with(Flags {
            ignores_untrusted_project: true,
            ..Flags::default()
        })?;
        let (options, choice) = (arguments.policy.options(), arguments.choice.choice());
        Ok(Review::run(
            &run_context,
            &options,
            &choice,
            &arguments.change()?,
            steps::PROGRESS,
        ))
    };
    let review = run().unwrap_or_else(|error| Review {
        commits: None,
        reviewer: None,
        verdict: Err(error),
    });
    steps::finish();
    match if arguments.json {
        Format::Json
    } else {
        arguments.format
    } {
        Format::Text => print(&review.text()?)?,
        Format::Json => print_json(&review.json())?,
        Format::Sarif => print_json(&review.sarif()?)?,
    }
    review
        .decision()
        .map(|decision| u8::from(decision != Decision::Approve))
}
