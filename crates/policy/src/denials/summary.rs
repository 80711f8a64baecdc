//! Chooses the few denials that a person or an agent is told of.

use std::collections::HashSet;

use super::Denial;

const MAX_EXPLAINED: usize = 5;

/// Denials with one cause and one remedy.
pub struct Group<'a> {
    pub first: &'a Denial,
    pub others: usize,
}

impl Group<'_> {
    pub fn headline(&self) -> String {
        let Denial {
            operation, path, ..
        } = self.first;
        match self.others {
            0 => format!("{operation} {path}"),
            others => format!("{operation} {path} (and {others} more)"),
        }
    }
}

/// Both lists are in order of first occurrence. Between them they have every topic.
#[derive(Default)]
pub struct Summary<'a> {
    /// To be shown with their rule and remedy.
    pub explained: Vec<Group<'a>>,
    /// To be shown on one line each.
    pub mentioned: Vec<Group<'a>>,
    /// The number of groups in neither list.
    pub left_out: usize,
}

/// Routine denials count only if the command failed and nothing else could explain that.
fn grouped(denials: &[Denial], failed: bool) -> Vec<Group<'_>> {
    let show_routine = failed && denials.iter().all(|denial| denial.routine);
    let mut groups: Vec<Group<'_>> = Vec::new();
    for denial in denials
        .iter()
        .filter(|denial| show_routine || !denial.routine)
    {
        let is_alike = |first: &Denial| {
            (&first.rule, &first.why, &first.allow_with, &first.topic)
                == (&denial.rule, &denial.why, &denial.allow_with, &denial.topic)
        };
        match groups.iter_mut().find(|group| is_alike(group.first)) {
            Some(group) => group.others += 1,
            None => groups.push(Group {
                first: denial,
                others: 0,
            }),
        }
    }
    groups
}

impl<'a> Summary<'a> {
    pub fn of(denials: &'a [Denial], failed: bool) -> Self {
        let groups = grouped(denials, failed);
        let (mut topics, mut rules) = (HashSet::new(), HashSet::new());
        let mut first_of_topic = Vec::new();
        for (at, group) in groups.iter().enumerate() {
            if group
                .first
                .topic
                .as_ref()
                .is_some_and(|topic| topics.insert(topic))
            {
                first_of_topic.push(at);
            }
        }
        let latest_first = (0..groups.len()).rev();
        let last_of_rule = latest_first
            .clone()
            .filter(|&at| rules.insert(&groups[at].first.rule));
        // What stopped a command is most likely what it tried last.
        let last = latest_first.clone().take(1);
        let mut chosen = HashSet::new();
        for at in last
            .chain(first_of_topic.iter().copied())
            .chain(last_of_rule)
            .chain(latest_first)
        {
            if chosen.len() < MAX_EXPLAINED {
                chosen.insert(at);
            }
        }

        let mut summary = Self::default();
        for (at, group) in groups.into_iter().enumerate() {
            if chosen.contains(&at) {
                summary.explained.push(group);
            } else if first_of_topic.contains(&at) {
                summary.mentioned.push(group);
            } else {
                summary.left_out += 1;
            }
        }
        summary
    }
}
