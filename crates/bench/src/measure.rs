//! Paired runs: every contender once a round, in rotating order.

use std::path::Path;
use std::process::Output;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;
use crate::fixture::{Fixture, succeeded, words};

/// The kernel tears namespaces down after their last process has gone; the next sample must not pay for it.
const PAUSE: Duration = Duration::from_millis(50);

/// A command that is timed.
pub struct Work<'a> {
    pub dir: &'a Path,
    pub argv: &'a [&'a str],
    /// Runs untimed after each sample: fails unless the work was done, then clears the way for the next.
    pub finish: &'a dyn Fn(&Output) -> Result,
}

/// One row of a table: some work, in one sandbox or in none.
pub struct Contender<'a> {
    pub name: &'a str,
    /// The contenders that this one is compared with, each with the highest ratio allowed, if there is one.
    pub baselines: Vec<(&'a Contender<'a>, Option<f64>)>,
    work: &'a Work<'a>,
    argv: Vec<String>,
    /// It runs once in this many rounds.
    stride: usize,
    self_timed: bool,
}

impl<'a> Contender<'a> {
    pub fn new(name: &'a str, wrapper: Vec<String>, work: &'a Work<'a>) -> Self {
        Self {
            name,
            baselines: Vec::new(),
            work,
            argv: [wrapper, words(work.argv)].concat(),
            stride: 1,
            self_timed: false,
        }
    }

    pub fn against(mut self, baseline: &'a Self, target: impl Into<Option<f64>>) -> Self {
        self.baselines.push((baseline, target.into()));
        self
    }

    /// For slow contenders that have no target.
    pub fn once_in(self, rounds: usize) -> Self {
        Self {
            stride: rounds,
            ..self
        }
    }

    /// For work that prints seconds at the start of each line, whose sum leaves the sandbox's start-up out.
    pub fn self_timed(self) -> Self {
        Self {
            self_timed: true,
            ..self
        }
    }

    fn sample(&self, fixture: &Fixture) -> Result<f64> {
        let mut command = fixture.command(self.work.dir, &self.argv)?;
        sleep(PAUSE);
        let started = Instant::now();
        let output = command.output()?;
        let seconds = started.elapsed().as_secs_f64();
        let output = succeeded(output)?;
        (self.work.finish)(&output)
            .map_err(|error| format!("{error}\n{}", String::from_utf8_lossy(&output.stderr)))?;
        let printed = |line: &str| Ok(line.split(' ').next().unwrap_or(line).parse::<f64>()?);
        if self.self_timed {
            String::from_utf8(output.stdout)?.lines().map(printed).sum()
        } else {
            Ok(seconds)
        }
    }
}

pub struct Series<'a> {
    pub contender: &'a Contender<'a>,
    /// One entry a round; `None` where the contender did not run.
    pub seconds: Vec<Option<f64>>,
}

pub fn rounds(fixture: &Fixture, default: usize) -> usize {
    fixture.settings.rounds.map_or(default, usize::from)
}

pub fn paired<'a>(
    fixture: &Fixture,
    default_rounds: usize,
    contenders: &[&'a Contender<'a>],
) -> Result<Vec<Series<'a>>> {
    let sample = |contender: &Contender| {
        contender
            .sample(fixture)
            .map_err(|error| format!("{}: {error}", contender.name))
    };
    // The first run fills the caches for all, and writeback of the fixture would slow whoever came next.
    sample(contenders[0])?;
    fixture.sync()?;

    let mut all: Vec<_> = contenders
        .iter()
        .map(|contender| Series {
            contender,
            seconds: vec![],
        })
        .collect();
    for round in 0..rounds(fixture, default_rounds) {
        for turn in 0..contenders.len() {
            let Series { contender, seconds } = &mut all[(round + turn) % contenders.len()];
            if round.is_multiple_of(contender.stride) {
                seconds.push(Some(sample(contender)?));
            } else {
                seconds.push(None);
            }
        }
    }
    Ok(all)
}

pub fn expect_count(what: &str, found: usize, expected: usize) -> Result {
    if found == expected {
        Ok(())
    } else {
        Err(format!("expected {expected} {what}, found {found}").into())
    }
}
