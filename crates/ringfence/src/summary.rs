//! The few lines on denials that follow a command.

use ringfence_policy::denials::Denial;
use ringfence_sandbox::{End, Outcome};

const MAX_GROUPS: usize = 5;

/// Denials with one cause and one remedy are shown as one. Routine ones are shown only if the command
/// failed and nothing else could explain that.
pub fn lines(outcome: &Outcome) -> Vec<String> {
    let show_routine = outcome.end != End::Exited(0) && outcome.denials.iter().all(|denial| denial.routine);
    let mut groups: Vec<(&Denial, usize)> = Vec::new();
    for denial in outcome.denials.iter().filter(|denial| show_routine || !denial.routine) {
        let is_alike = |first: &Denial| {
            (&first.rule, &first.why, &first.allow_with) == (&denial.rule, &denial.why, &denial.allow_with)
        };
        match groups.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((_, others)) => *others += 1,
            None => groups.push((denial, 0)),
        }
    }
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
