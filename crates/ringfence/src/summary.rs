//! The few lines on denials that follow a command.

use ringfence_policy::denials::grouped;
use ringfence_sandbox::{End, Outcome};

const MAX_GROUPS: usize = 5;

pub fn lines(outcome: &Outcome) -> Vec<String> {
    let groups = grouped(&outcome.denials, outcome.end != End::Exited(0));
    // What stopped a command is most likely what it tried last.
    let skipped = groups.len().saturating_sub(MAX_GROUPS);
    let mut lines = Vec::new();
    for &(denial, alike) in &groups[skipped..] {
        let others = if alike == 0 { String::new() } else { format!(" (and {alike} more)") };
        let why = denial.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        lines.push(format!("ringfence: denied: {} {}{others}", denial.operation, denial.path));
        lines.push(format!("   rule: {} ({}){why}", denial.rule, denial.origin));
        lines.extend(denial.allow_with.iter().map(|flag| format!("  allow: {flag}")));
        // Only what exists can be granted, so the flag names the directory above.
        let is_parent = |flag: &String| {
            std::path::Path::new(&denial.path)
                .parent()
                .is_some_and(|dir| *flag == format!("--write {}", dir.display()))
        };
        if alike == 0 && denial.operation == "create" && denial.allow_with.as_ref().is_some_and(is_parent) {
            lines.push(format!(
                "     or: create it yourself, and grant just that: --write {}",
                ringfence_policy::text::quoted(&denial.path)
            ));
        }
    }
    if skipped > 0 {
        lines.push(format!(
            "ringfence: {skipped} earlier kinds of denial are left out; `--report FILE` lists them"
        ));
    }
    lines
}
