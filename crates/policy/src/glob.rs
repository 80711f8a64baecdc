//! Path globs, matched one component at a time.
//!
//! A regex engine would cost milliseconds to compile on every launch, and could not say what a
//! directory's *contents* may still match, which decides whether that directory may be moved.

use std::ffi::OsStr;
use std::path::Path;

pub(crate) const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

const MAX_LENGTH: usize = 1024;
const MAX_ALTERNATIVES: usize = 64;
/// One bit of [`Progress`] per component, and one for "matched".
const MAX_COMPONENTS: usize = 63;

#[derive(Clone, Debug)]
pub enum Token {
    Literal(char),
    AnyChar,
    AnyRun,
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

#[derive(Clone, Debug)]
pub enum Component {
    AnyDepth,
    Name(Vec<Token>),
}

/// A relative pattern without braces. Whatever it matches, it also matches everything beneath.
#[derive(Clone, Debug)]
pub struct Glob(Vec<Component>);

/// The set of components that could match the next name on a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress(u64);

impl Progress {
    pub const NONE: Self = Self(0);
    const MATCHED: Self = Self(1 << MAX_COMPONENTS);

    pub fn matched(self) -> bool {
        self == Self::MATCHED
    }
}

impl Glob {
    /// Parses `pattern` into one glob for each of its `{a,b}` alternatives.
    pub fn parse(pattern: &str) -> Result<Vec<Self>, String> {
        if pattern.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes"));
        }
        let mut expanded = Vec::new();
        expand(pattern, &mut expanded)?;
        expanded
            .iter()
            .map(|pattern| Self::parse_plain(pattern))
            .collect()
    }

    fn parse_plain(pattern: &str) -> Result<Self, String> {
        let names = pattern.split('/').filter(|name| !matches!(*name, "" | "."));
        let components = names.map(|name| match name {
            ".." => Err("it contains `..`".to_owned()),
            "**" => Ok(Component::AnyDepth),
            _ => tokens(name).map(Component::Name),
        });
        let components = components.collect::<Result<Vec<_>, _>>()?;
        if components.len() >= MAX_COMPONENTS {
            return Err(format!(
                "it has more than {} components",
                MAX_COMPONENTS - 1
            ));
        }
        Ok(Self(components))
    }

    pub fn components(&self) -> &[Component] {
        &self.0
    }

    pub fn start(&self) -> Progress {
        self.skip_any_depth(1)
    }

    /// The progress after one more component of a path.
    pub fn step(&self, from: Progress, name: &OsStr) -> Progress {
        if from.matched() {
            return from;
        }
        let name = name.to_string_lossy();
        let mut next = 0;
        for (index, component) in self
            .0
            .iter()
            .enumerate()
            .filter(|(index, _)| from.0 & 1 << index != 0)
        {
            match component {
                Component::AnyDepth => next |= 1 << index,
                Component::Name(tokens) if name_matches(tokens, &name) => next |= 2 << index,
                Component::Name(_) => {}
            }
        }
        self.skip_any_depth(next)
    }

    /// The progress after all of the relative `path`.
    pub fn after(&self, path: &Path) -> Progress {
        path.iter()
            .fold(self.start(), |progress, name| self.step(progress, name))
    }

    /// Whether it matches `path` when it starts from any of the directories on the way.
    pub fn matches_part_of(&self, path: &Path) -> bool {
        let start = self.start();
        let mut progress = start;
        for name in path {
            progress = self.step(progress, name);
            if progress.matched() {
                return true;
            }
            progress.0 |= start.0;
        }
        false
    }

    /// The globs that match, from `dir`, what this one matches beneath `dir`.
    pub(crate) fn below(&self, dir: &Path) -> Vec<Self> {
        let progress = self.after(dir);
        if progress.matched() {
            return vec![Self(Vec::new())];
        }
        let pending = (0..self.0.len()).filter(|index| progress.0 & 1 << index != 0);
        pending
            .map(|index| Self(self.0[index..].to_vec()))
            .collect()
    }

    /// Also moves past each `**` in `bits`, since that may match no name at all.
    fn skip_any_depth(&self, mut bits: u64) -> Progress {
        for (index, component) in self.0.iter().enumerate() {
            if bits & 1 << index != 0 && matches!(component, Component::AnyDepth) {
                bits |= 2 << index;
            }
        }
        if bits & 1 << self.0.len() == 0 {
            Progress(bits)
        } else {
            Progress::MATCHED
        }
    }
}

/// Case-insensitive matching with `*` and `?`, as for the names of variables.
pub(crate) fn wildcard_matches(pattern: &str, name: &str) -> bool {
    let token = |c: char| match c {
        '*' => Token::AnyRun,
        '?' => Token::AnyChar,
        _ => Token::Literal(c.to_ascii_uppercase()),
    };
    name_matches(
        &pattern.chars().map(token).collect::<Vec<_>>(),
        &name.to_ascii_uppercase(),
    )
}

/// Adds to `out` each pattern without braces that `pattern` stands for.
fn expand(pattern: &str, out: &mut Vec<String>) -> Result<(), String> {
    let mut depth = 0_usize;
    // The offsets of the first group's `{`, its commas and its `}`.
    let mut cuts = Vec::new();
    let mut in_class = false;
    let mut chars = pattern.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        match c {
            ']' => in_class = false,
            _ if in_class => {}
            '[' => {
                // The first member of a class may be `]`.
                chars.next_if(|(_, c)| matches!(c, '!' | '^'));
                chars.next();
                in_class = true;
            }
            '\\' => drop(chars.next()),
            '{' => {
                depth += 1;
                if depth == 1 {
                    cuts.push(at);
                }
            }
            ',' if depth == 1 => cuts.push(at),
            '}' if depth == 1 => {
                cuts.push(at);
                let (before, after) = (&pattern[..cuts[0]], &pattern[at + 1..]);
                for cut in cuts.windows(2) {
                    let alternative = &pattern[cut[0] + 1..cut[1]];
                    expand(&format!("{before}{alternative}{after}"), out)?;
                }
                return Ok(());
            }
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    if depth > 0 {
        return Err("a `{` is never closed".to_owned());
    }
    if out.len() == MAX_ALTERNATIVES {
        return Err(format!("it has more than {MAX_ALTERNATIVES} alternatives"));
    }
    out.push(pattern.to_owned());
    Ok(())
}

fn tokens(name: &str) -> Result<Vec<Token>, String> {
    let mut chars = name.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' => Token::AnyRun,
            '?' => Token::AnyChar,
            '\\' => Token::Literal(chars.next().ok_or("it ends in a backslash")?),
            '[' => {
                let negated = chars.next_if(|c| matches!(c, '!' | '^')).is_some();
                let mut ranges = Vec::new();
                loop {
                    let low = chars.next().ok_or("a `[` is never closed")?;
                    if low == ']' && !ranges.is_empty() {
                        break;
                    }
                    let mut ahead = chars.clone();
                    match (ahead.next(), ahead.next()) {
                        (Some('-'), Some(high)) if high != ']' && high < low => {
                            return Err("a range runs backwards".to_owned());
                        }
                        (Some('-'), Some(high)) if high != ']' => {
                            ranges.push((low, high));
                            chars = ahead;
                        }
                        _ => ranges.push((low, low)),
                    }
                }
                Token::Class { negated, ranges }
            }
            _ => Token::Literal(c),
        });
    }
    Ok(tokens)
}

/// Backtracks only to the latest `*`, so the cost is at most pattern length times name length.
fn name_matches(mut tokens: &[Token], name: &str) -> bool {
    let mut chars = name.chars();
    let mut retry = None;
    loop {
        if let [Token::AnyRun, rest @ ..] = tokens {
            tokens = rest;
            retry = Some((rest, chars.clone()));
            continue;
        }
        let is_match = match (tokens.first(), chars.next()) {
            (None, None) => return true,
            (Some(Token::Literal(literal)), Some(c)) => *literal == c,
            (Some(Token::Class { negated, ranges }), Some(c)) => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != *negated
            }
            (token, c) => token.is_some() && c.is_some(),
        };
        if is_match {
            tokens = &tokens[1..];
            continue;
        }
        let Some((rest, later)) = &mut retry else {
            return false;
        };
        if later.next().is_none() {
            return false;
        }
        (tokens, chars) = (rest, later.clone());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        Glob::parse(pattern)
            .unwrap()
            .iter()
            .any(|glob| glob.after(Path::new(path)).matched())
    }

    #[test]
    fn a_star_stays_within_one_name_and_matches_dot_files() {
        assert!(matches("*.env", ".env") && matches("**/*.env", "a/b/prod.env"));
        assert!(!matches("*.env", "a/prod.env"));
    }

    #[test]
    fn bad_patterns_are_errors() {
        for pattern in [
            "a[",
            "{a,b",
            "a\\",
            "[z-a]",
            "*/../x",
            &"{a,b}".repeat(20),
            &"a/".repeat(70),
        ] {
            assert!(Glob::parse(pattern).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn agrees_with_globset(
            pattern in r"((\*\*/)?\*?(a|b|\?|\[a-b\]|\{a,bb\}){1,2}\*?/){1,3}",
            path in "[abc]{1,3}(/[abc]{1,3}){0,3}",
        ) {
            let pattern = pattern.trim_end_matches('/');
            let peer = globset::GlobBuilder::new(pattern).literal_separator(true).build().unwrap().compile_matcher();
            let mut prefixes = Path::new(&path).ancestors().filter(|prefix| *prefix != "");
            prop_assert_eq!(matches(pattern, &path), prefixes.any(|prefix| peer.is_match(prefix)));
        }

        #[test]
        fn the_rest_of_a_glob_matches_the_rest_of_a_path(
            pattern in r"((\*\*|a|b|\*)/){1,4}",
            dir in "[ab](/[ab]){0,2}",
            rest in "[ab](/[ab]){0,2}",
        ) {
            let glob = &Glob::parse(&pattern).unwrap()[0];
            let below = glob.below(Path::new(&dir)).iter().any(|glob| glob.after(Path::new(&rest)).matched());
            prop_assert_eq!(below, matches(&pattern, &format!("{dir}/{rest}")));
        }

        #[test]
        fn never_panics(pattern in r"[a{},\[\]\\*/!é-]{0,12}", name in "[aé/]{0,6}") {
            for glob in Glob::parse(&pattern).unwrap_or_default() {
                let progress = glob.after(Path::new(&name));
                prop_assert!(!progress.matched() || glob.step(progress, "below".as_ref()).matched());
            }
        }
    }
}
