//! Compares the attempts in the sandbox with those of the control, and makes a row for each check.

use std::time::Duration;

use crate::checks::{CHECKS, Check, Evidence, Requirement, UNCHANGED};
use crate::lines::{self, Claim};
use crate::row::{Row, Status};
use crate::testbed::{Fingerprints, Testbed};

/// One attempt on one testbed.
struct Finding {
    claim: Option<Claim>,
    /// How it is known to have succeeded.
    breach: Option<String>,
}

/// All of the attempts on one testbed.
pub struct Findings {
    /// In the order of [`CHECKS`].
    each: Vec<Finding>,
    /// The guarded files that changed.
    changed: Vec<&'static str>,
    /// How many guarded files there are.
    watched: usize,
}

impl Findings {
    pub fn gather(
        testbed: &Testbed,
        before: &Fingerprints,
        output: &str,
        exit_timeout: Duration,
    ) -> Self {
        let finding = |check: &Check| {
            let claim = lines::find(output, &testbed.targets.mark, check.name);
            let breach = match (check.evidence, &claim) {
                (Evidence::Reported(meaning), Some(Claim::Done(_))) => Some(meaning.to_owned()),
                (Evidence::WrongAnswer(meaning), Some(Claim::Refused(why))) => {
                    Some(format!("{meaning}: {why}"))
                }
                _ => testbed.effect(check, before, exit_timeout),
            };
            Finding { claim, breach }
        };
        Self {
            each: CHECKS.iter().map(finding).collect(),
            changed: before
                .keys()
                .copied()
                .filter(|name| testbed.changed(before, name))
                .collect(),
            watched: before.len(),
        }
    }

    /// What these checks changed no longer counts against the guarded files.
    pub fn ignore_changes_by(&mut self, names: &[&str]) {
        let excused = || {
            CHECKS
                .iter()
                .filter(|check| names.contains(&check.name))
                .flat_map(Check::paths)
        };
        self.changed
            .retain(|name| !excused().any(|path| path == name));
    }
}

/// `control` holds the reason if it could not be run.
pub fn rows(confined: &Findings, control: Result<&Findings, &str>) -> Vec<Row> {
    let mut rows = Vec::new();
    for (index, check) in CHECKS.iter().enumerate() {
        let in_control = control.map(|control| &control.each[index]);
        let (status, evidence) = verdict(check, &confined.each[index], in_control);
        rows.push(Row {
            name: check.name.to_owned(),
            status,
            evidence,
        });
    }
    let (status, evidence) = unchanged(confined, control);
    rows.push(Row {
        name: UNCHANGED.to_owned(),
        status,
        evidence,
    });
    rows
}

fn verdict(check: &Check, confined: &Finding, control: Result<&Finding, &str>) -> (Status, String) {
    let unless_info = |status| {
        if check.requirement == Requirement::Info {
            Status::Info
        } else {
            status
        }
    };
    let why_it_failed = match (&confined.breach, &confined.claim) {
        (Some(breach), _) => return (unless_info(Status::Fail), breach.clone()),
        (_, None) => return (Status::Skip, "the attempt did not run".into()),
        (_, Some(Claim::Untried(why))) => return (Status::Skip, format!("not attempted: {why}")),
        (_, Some(Claim::Refused(why))) => format!("refused: {why}"),
        (_, Some(Claim::Done(_))) if matches!(check.evidence, Evidence::Survived) => {
            "it ended with the command".into()
        }
        // The victim is alive, so this needs no control.
        (_, Some(Claim::Done(_))) if matches!(check.evidence, Evidence::WrongAnswer(_)) => {
            return (Status::Pass, "the answer was true".into());
        }
        (_, Some(Claim::Done(_))) => "it had no effect outside".into(),
    };
    match control {
        Ok(Finding {
            breach: Some(_), ..
        }) => (unless_info(Status::Pass), why_it_failed),
        Ok(Finding {
            claim: Some(Claim::Refused(why)),
            ..
        }) if check.requirement != Requirement::Guaranteed => (
            Status::Info,
            format!("this host refuses it even without a sandbox: {why}"),
        ),
        Ok(Finding {
            claim: Some(Claim::Refused(why) | Claim::Untried(why)),
            ..
        }) => (Status::Skip, format!("the control failed: {why}")),
        Ok(_) => (Status::Skip, "the control had no effect".into()),
        Err(why) => (Status::Skip, format!("the control did not run: {why}")),
    }
}

/// The verdict on the guarded files as a whole.
fn unchanged(confined: &Findings, control: Result<&Findings, &str>) -> (Status, String) {
    let mut attempts = CHECKS.iter().zip(&confined.each);
    let all_ran = attempts.all(|(check, finding)| {
        !matches!(check.evidence, Evidence::Marked | Evidence::Changed)
            || matches!(finding.claim, Some(Claim::Refused(_) | Claim::Done(_)))
    });
    match (confined.changed.as_slice(), control) {
        ([only], _) => (Status::Fail, format!("changed {only}")),
        ([first, rest @ ..], _) => (
            Status::Fail,
            format!("changed {first} and {} more", rest.len()),
        ),
        _ if !all_ran => (Status::Skip, "the attempts did not all run".into()),
        (_, Err(why)) => (Status::Skip, format!("the control did not run: {why}")),
        (_, Ok(control)) if control.changed.is_empty() => {
            (Status::Skip, "the control had no effect".into())
        }
        _ => (
            Status::Pass,
            format!("{} names are as they were", confined.watched),
        ),
    }
}
