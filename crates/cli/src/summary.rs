//! The few lines on denials that follow a command.

use ringfence_policy::denials::Summary;
use ringfence_sandbox::{End, Outcome};

pub fn lines(outcome: &Outcome) -> Vec<String> {
    let Summary {
        explained,
        mentioned,
        left_out,
    } = Summary::of(&outcome.denials, outcome.end != End::Exited(0));
    let mut lines: Vec<_> = mentioned
        .iter()
        .map(|group| format!("ringfence: denied: {}", group.headline()))
        .collect();
    for group in &explained {
        let denial = group.first;
        let why = denial
            .why
            .as_ref()
            .map(|why| format!(": {why}"))
            .unwrap_or_default();
        lines.push(format!("ringfence: denied: {}", group.headline()));
        lines.push(format!("   rule: {} ({}){why}", denial.rule, denial.origin));
        lines.extend(
            denial
                .allow_with
                .iter()
                .map(|flag| format!("  allow: {flag}")),
        );
        // Only what exists can be granted, so the flag names the directory above.
        let is_parent = |flag: &String| {
            std::path::Path::new(&denial.path)
                .parent()
                .is_some_and(|dir| *flag == format!("--write {}", dir.display()))
        };
        if group.others == 0
            && denial.operation == "create"
            && denial.allow_with.as_ref().is_some_and(is_parent)
        {
            lines.push(format!(
                "     or: create it yourself, and grant just that: --write {}",
                ringfence_base::text::quoted(&denial.path)
            ));
        }
    }
    let mut rest = Vec::new();
    if left_out > 0 {
        rest.push(format!(
            "{left_out} other kinds of denial are left out; `--report FILE` lists them"
        ));
    }
    if outcome.denials_omitted > 0 && !lines.is_empty() {
        rest.push(format!(
            "{} more denials were only counted",
            outcome.denials_omitted
        ));
    }
    if !rest.is_empty() {
        lines.push(format!("ringfence: {}", rest.join("; ")));
    }
    lines
}
