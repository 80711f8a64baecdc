//! Chooses the few denials that a person or an agent is told of.

use std::collections::HashSet;

use super::Denial;

const MAX_EXPLAINED: usize = 5;

/// Denials with one cause and one remedy.
pub struct Group<'a> {
    pub first: &'a Denial,
    /// How many more there are.
    pub others: usize,
}

impl Group<'_> {
    /// Such as "write /etc/hosts (and 2 more)".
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

impl<'a> Summary<'a> {
    /// `failed` says whether the command failed.
    pub fn of(denials: &'a [Denial], failed: bool) -> Self {
        // Routine denials count only if the command failed and nothing else could explain that.
        let shows_routine = failed && denials.iter().all(|denial| denial.routine);
        let groups = grouped(
            denials
                .iter()
                .filter(|denial| shows_routine || !denial.routine),
        );
        let first_of_topics = first_of_each_topic(&groups);
        let explained = choose_explained(&groups, &first_of_topics);

        let mut summary = Self::default();
        for (at, group) in groups.into_iter().enumerate() {
            if explained.contains(&at) {
                summary.explained.push(group);
            } else if first_of_topics.contains(&at) {
                summary.mentioned.push(group);
            } else {
                summary.left_out += 1;
            }
        }
        summary
    }
}

fn share_a_group(a: &Denial, b: &Denial) -> bool {
    a.reason.rule == b.reason.rule
        && a.reason.why == b.reason.why
        && a.reason.remedy == b.reason.remedy
        && a.topic == b.topic
}

fn grouped<'a>(denials: impl Iterator<Item = &'a Denial>) -> Vec<Group<'a>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for denial in denials {
        match groups
            .iter_mut()
            .find(|group| share_a_group(group.first, denial))
        {
            Some(group) => group.others += 1,
            None => groups.push(Group {
                first: denial,
                others: 0,
            }),
        }
    }
    groups
}

/// The position of the first group of each topic.
fn first_of_each_topic(groups: &[Group<'_>]) -> Vec<usize> {
    let mut topics = HashSet::new();
    let mut positions = Vec::new();
    for (at, group) in groups.iter().enumerate() {
        if let Some(topic) = &group.first.topic
            && topics.insert(topic)
        {
            positions.push(at);
        }
    }
    positions
}

/// The positions of the groups that are shown in full.
fn choose_explained(groups: &[Group<'_>], first_of_topics: &[usize]) -> HashSet<usize> {
    let latest_first = (0..groups.len()).rev();
    // What stopped a command is most likely what it tried last.
    let mut by_priority: Vec<usize> = latest_first.clone().take(1).collect();
    by_priority.extend(first_of_topics);
    let mut rules = HashSet::new();
    for at in latest_first.clone() {
        let is_last_of_its_rule = rules.insert(&groups[at].first.reason.rule);
        if is_last_of_its_rule {
            by_priority.push(at);
        }
    }
    by_priority.extend(latest_first);

    let mut chosen = HashSet::new();
    for at in by_priority {
        if chosen.len() == MAX_EXPLAINED {
            break;
        }
        chosen.insert(at);
    }
    chosen
}
