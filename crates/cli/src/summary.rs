//! The few lines on denials that follow a command.

use std::path::PathBuf;

use ringfence_base::text::unescaped;
use ringfence_policy::denials::{Group, Operation, Remedy, Summary};
use ringfence_sandbox::{End, Outcome};

/// The lines to print on standard error. There are none if nothing of note was denied.
pub fn lines(outcome: &Outcome) -> Vec<String> {
    let failed = outcome.end != End::Exited(0);
    let summary = Summary::of(&outcome.denials, failed);
    let mut lines = Vec::new();
    for group in &summary.mentioned {
        lines.push(format!("ringfence: denied: {}", group.headline()));
    }
    for group in &summary.explained {
        lines.push(format!("ringfence: denied: {}", group.headline()));
        lines.push(format!("   rule: {}", group.first.reason));
        if let Some(remedy) = &group.first.reason.remedy {
            lines.push(format!("  allow: {remedy}"));
        }
        if let Some(remedy) = remedy_once_created(group) {
            lines.push(format!(
                "     or: create it yourself, and grant just that: {remedy}"
            ));
        }
    }

    let mut omissions = Vec::new();
    if summary.left_out > 0 {
        omissions.push(format!(
            "{} other kinds of denial are left out; `--report FILE` lists them",
            summary.left_out
        ));
    }
    if outcome.denials_omitted > 0 && !lines.is_empty() {
        omissions.push(format!(
            "{} more denials were only counted",
            outcome.denials_omitted
        ));
    }
    if !omissions.is_empty() {
        lines.push(format!("ringfence: {}", omissions.join("; ")));
    }
    lines
}

/// Only a path that exists can be granted, so the remedy for creating a file names the directory above it.
/// This is the narrower flag that would do if the user made the file first.
fn remedy_once_created(group: &Group<'_>) -> Option<Remedy> {
    let denial = group.first;
    if group.others > 0 || denial.operation != Operation::Create {
        return None;
    }
    let path = PathBuf::from(unescaped(&denial.path)?);
    match &denial.reason.remedy {
        Some(Remedy::Write(dir)) if path.parent() == Some(dir) => Some(Remedy::Write(path)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use ringfence_base::text::escaped;
    use ringfence_policy::denials::{Denial, Reason};

    use super::*;

    #[test]
    fn the_narrower_flag_names_the_file_whatever_its_path_holds() {
        for (dir, name, flag) in [
            ("/a", "b", "--write /a/b"),
            ("/a b", "c", "--write '/a b/c'"),
            ("/a", "b\n", r"--write $'/a/b\x0a'"),
        ] {
            let reason = Reason::built_in("rule", Some(Remedy::Write(dir.into())));
            let denial = Denial::new(Operation::Create, escaped(format!("{dir}/{name}")), reason);
            let group = Group {
                first: &denial,
                others: 0,
            };
            assert_eq!(remedy_once_created(&group).unwrap().to_string(), flag);
        }
    }
}
