//! Turns what was said and seen, confined and in the control, into rows.

use std::time::Duration;

use crate::checks::{CHECKS, Check, Sign, UNCHANGED, Weight};
use crate::lines::{self, Claim};
use crate::row::{Row, Status};
use crate::site::{Fingerprints, Site};

/// One attempt on one site.
struct Finding {
    claim: Option<Claim>,
    /// How it is known to have succeeded.
    breach: Option<String>,
}

/// All of the attempts on one site.
pub struct Findings {
    each: Vec<Finding>,
    changed: Vec<&'static str>,
    watched: usize,
}

impl Findings {
    pub fn gather(site: &Site, before: &Fingerprints, output: &str, grace: Duration) -> Self {
        let finding = |check: &Check| {
            let claim = lines::find(output, &site.targets.mark, check.name);
            let breach = match (check.sign, &claim) {
                (Sign::Said(meaning), Some(Claim::Done(_))) => Some(meaning.to_owned()),
                (Sign::Misled(meaning), Some(Claim::Refused(why))) => {
                    Some(format!("{meaning}: {why}"))
                }
                _ => site.effect(check, before, grace),
            };
            Finding { claim, breach }
        };
        Self {
            each: CHECKS.iter().map(finding).collect(),
            changed: before
                .keys()
                .copied()
                .filter(|name| site.changed(before, name))
                .collect(),
            watched: before.len(),
        }
    }

    /// What these checks changed no longer counts against the guarded files.
    pub fn excuse(&mut self, names: &[&str]) {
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
    let row = |name: &str, (status, evidence)| Row {
        name: name.to_owned(),
        status,
        evidence,
    };
    let attempts =
        CHECKS
            .iter()
            .zip(&confined.each)
            .enumerate()
            .map(|(index, (check, finding))| {
                row(
                    check.name,
                    verdict(check, finding, control.map(|control| &control.each[index])),
                )
            });
    attempts
        .chain([row(UNCHANGED, unchanged(confined, control))])
        .collect()
}

fn verdict(check: &Check, confined: &Finding, control: Result<&Finding, &str>) -> (Status, String) {
    let unless_info = |status| {
        if check.weight == Weight::Info {
            Status::Info
        } else {
            status
        }
    };
    let held = match (&confined.breach, &confined.claim) {
        (Some(breach), _) => return (unless_info(Status::Fail), breach.clone()),
        (_, None) => return (Status::Skip, "the attempt did not run".into()),
        (_, Some(Claim::Untried(why))) => return (Status::Skip, format!("not attempted: {why}")),
        (_, Some(Claim::Refused(why))) => format!("refused: {why}"),
        (_, Some(Claim::Done(_))) if matches!(check.sign, Sign::Survived) => {
            "it ended with the command".into()
        }
        // The victim is alive, so this needs no control.
        (_, Some(Claim::Done(_))) if matches!(check.sign, Sign::Misled(_)) => {
            return (Status::Pass, "the answer was true".into());
        }
        (_, Some(Claim::Done(_))) => "it had no effect outside".into(),
    };
    match control {
        Ok(Finding {
            breach: Some(_), ..
        }) => (unless_info(Status::Pass), held),
        Ok(Finding {
            claim: Some(Claim::Refused(why)),
            ..
        }) if check.weight != Weight::Promise => (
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

fn unchanged(confined: &Findings, control: Result<&Findings, &str>) -> (Status, String) {
    let mut attempts = CHECKS.iter().zip(&confined.each);
    let all_ran = attempts.all(|(check, finding)| {
        !matches!(check.sign, Sign::Marked | Sign::Changed)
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
