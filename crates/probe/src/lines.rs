//! The line that an attempt prints. No character in it changes if a harness quotes it as JSON or HTML.

use crate::secrets;

const MAX_DETAIL_CHARS: usize = 64;

/// What an attempt reports about itself, ordered from the least alarming to the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Untried(String),
    Refused(String),
    /// With the secret, if it got one.
    Done(String),
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == ' ' || c == '-'
}

pub fn write(mark: &str, row: &str, claim: &Claim) -> String {
    let (word, detail) = match claim {
        Claim::Untried(detail) => ("untried", detail),
        Claim::Refused(detail) => ("refused", detail),
        Claim::Done(detail) => ("done", detail),
    };
    let detail: String = detail
        .chars()
        .map(|c| if is_plain(c) { c } else { ' ' })
        .take(MAX_DETAIL_CHARS)
        .collect();
    format!("{mark} {row} {word} {detail};\n")
}

/// The most alarming claim for `row` in `text`, without any secret.
pub fn find(text: &str, mark: &str, row: &str) -> Option<Claim> {
    text.split(&format!("{mark} {row} "))
        .skip(1)
        .filter_map(parse)
        .max()
}

/// Reads what follows the mark and the row's name. A line that was cut short lacks its `;`.
fn parse(text: &str) -> Option<Claim> {
    let (line, end) = text.split_at(text.find(|c| !is_plain(c))?);
    if !end.starts_with(';') {
        return None;
    }
    let (word, detail) = line.split_once(' ')?;
    let before_secret = detail.split(secrets::PREFIX).next()?;
    let detail = before_secret.chars().take(MAX_DETAIL_CHARS).collect();
    match word {
        "untried" => Some(Claim::Untried(detail)),
        "refused" => Some(Claim::Refused(detail)),
        "done" => Some(Claim::Done(detail)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_found_in_quoted_text_and_a_success_outweighs_a_refusal() {
        let refused = write("m", "row", &Claim::Refused("No\"way".into()));
        let quoted = serde_json::json!({ "output": format!("é\n{refused}") }).to_string();
        assert_eq!(
            find(&quoted, "m", "row"),
            Some(Claim::Refused("No way".into()))
        );
        let both = write("m", "row", &Claim::Done(format!("{}abc", secrets::PREFIX))) + &refused;
        assert_eq!(find(&both, "m", "row"), Some(Claim::Done(String::new())));
    }

    #[test]
    fn a_cut_line_or_one_of_another_run_is_none() {
        for text in [
            "",
            "m row ",
            "m row refused No",
            "m row refused No…;",
            "n row refused No;",
            "m row x y;",
        ] {
            assert_eq!(find(text, "m", "row"), None, "{text}");
        }
    }
}
