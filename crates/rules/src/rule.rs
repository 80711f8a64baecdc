//! The rules, as they are held after loading.

use ringfence_base::Origin;

/// Ordered from the most permissive to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Allow,
    Prompt,
    /// Only a person may answer. No rules file can say this, only a requirement.
    PromptUser,
    Forbidden,
}

#[derive(Clone, Debug)]
pub struct NetworkRule {
    /// In lower case, without brackets, port or final dot.
    pub host: String,
    /// `http`, `https`, `socks5_tcp` or `socks5_udp`.
    pub protocol: String,
    pub decision: Decision,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub(crate) struct PrefixRule {
    /// For each word at the start of a command, the alternatives that match it.
    pub pattern: Vec<Vec<String>>,
    pub decision: Decision,
    pub justification: Option<String>,
    pub origin: Origin,
    /// It is one of the administrator's requirements, and not from a rules file.
    pub required: bool,
}

impl PrefixRule {
    pub fn matches(&self, program: &str, arguments: &[impl AsRef<str>]) -> bool {
        let mut words = std::iter::once(program).chain(arguments.iter().map(AsRef::as_ref));
        self.pattern.iter().all(|choices| {
            words
                .next()
                .is_some_and(|word| choices.iter().any(|c| c == word))
        })
    }

    /// The most comparisons that one match takes. A long word counts as several.
    pub fn size(&self) -> usize {
        self.pattern
            .iter()
            .flatten()
            .map(|word| 1 + word.len() / 256)
            .sum()
    }
}
