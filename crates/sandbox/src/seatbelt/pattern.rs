//! Writes names and globs as Seatbelt's regular expressions. Each matches every spelling that a case-insensitive
//! volume takes for the same name, and may match more, so they serve only to deny.

use std::path::Path;

use ringfence_policy::{Component, Token};

const NAME: &str = "/[^/]+";
/// Seatbelt may see one such character as several bytes.
const NOT_ASCII: &str = "[^ -~]";
/// The letters that others fold to: the Kelvin sign, the long and the sharp s, and the ligatures.
const FOLDED_TO: &str = "fiklst";

/// The pattern has a character whose other spellings are not known.
pub struct NotAscii;

fn is_plain(c: char) -> bool {
    matches!(c, ' '..='~')
}

fn literal(c: char) -> String {
    match c {
        'a'..='z' | 'A'..='Z' => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        _ if r"\.^$|()[]{}*+?".contains(c) => format!(r"\{c}"),
        _ => c.into(),
    }
}

fn class(negated: bool, ranges: &[(char, char)]) -> Result<String, NotAscii> {
    if !ranges
        .iter()
        .all(|&(low, high)| is_plain(low) && is_plain(high))
    {
        return Err(NotAscii);
    }
    let has = |c: char| ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != negated;
    let members = (' '..='~').filter(|&c| {
        c != '/' && !c.is_ascii_uppercase() && (has(c) || has(c.to_ascii_uppercase()))
    });
    Ok(format!(
        "({})",
        members
            .map(literal)
            .chain([format!("{NOT_ASCII}+")])
            .collect::<Vec<_>>()
            .join("|")
    ))
}

/// The pattern for one component. Each run of [`FOLDED_TO`] letters is one piece, since a ligature folds to several.
fn name(tokens: &[Token]) -> Result<String, NotAscii> {
    let letter = |token: &Token| match token {
        Token::Literal(c) => Some(c.to_ascii_lowercase()).filter(|&c| FOLDED_TO.contains(c)),
        _ => None,
    };
    let piece = |run: &[Token]| {
        let letters: String = run.iter().filter_map(letter).collect();
        let plain: String = letters.chars().map(literal).collect();
        Ok(match run {
            _ if ["k", "s", "ff", "fi", "fl"]
                .iter()
                .any(|folded| letters.contains(folded)) =>
            {
                format!("({plain}|[a-zA-Z]*({NOT_ASCII}[a-zA-Z]*)+)")
            }
            [Token::AnyRun] => "[^/]*".to_owned(),
            [Token::AnyChar] => format!("([^/]{NOT_ASCII}*)"),
            [Token::Class { negated, ranges }] => class(*negated, ranges)?,
            &[Token::Literal(c)] if is_plain(c) => literal(c),
            [Token::Literal(_)] => return Err(NotAscii),
            _ => plain,
        })
    };
    tokens
        .chunk_by(|a, b| letter(a).and(letter(b)).is_some())
        .map(piece)
        .collect()
}

/// Stands for `dir` by its depth alone. A `subpath` beside it says which directory is meant.
pub fn below(dir: &Path) -> String {
    format!("^{}", NAME.repeat(dir.components().count() - 1))
}

pub fn of_glob(components: &[Component]) -> Result<String, NotAscii> {
    let component = |component: &Component| match component {
        Component::AnyDepth => Ok(format!("({NAME})*")),
        Component::Name(tokens) => Ok(format!("/{}", name(tokens)?)),
    };
    components.iter().map(component).collect()
}

/// `path` is relative.
pub fn of_path(path: &Path) -> Result<String, NotAscii> {
    let names = path
        .iter()
        .map(|name| Component::Name(name.to_string_lossy().chars().map(Token::Literal).collect()));
    of_glob(&names.collect::<Vec<_>>())
}
