//! Gradle's init scripts. A string is judged as the value of the name before it, and the code stays as it is.

use super::editor::{Edit, Editor};
use super::line_at;

pub(super) fn rewrite(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let mut rest = text;
    let mut copy = String::new();
    let mut previous_string = "";
    while let Some(start) = rest.find(['"', '\'', '/']) {
        let (code, from) = rest.split_at(start);
        copy.push_str(code);
        let opener = ["//", "/*", "\"\"\"", "'''", "\"", "'"]
            .into_iter()
            .find(|opener| from.starts_with(opener));
        let Some(opener) = opener else {
            copy.push('/');
            rest = &from[1..];
            continue;
        };
        let inside = &from[opener.len()..];
        let unclosed = || {
            format!(
                "a string or comment in line {} is not closed",
                line_at(text, text.len() - from.len())
            )
        };
        if opener == "//" {
            let (comment, after) = inside.split_at(inside.find('\n').unwrap_or(inside.len()));
            editor.comment(comment);
            rest = after;
        } else if opener == "/*" {
            let (comment, after) = inside.split_once("*/").ok_or_else(unclosed)?;
            for line in comment.lines() {
                editor.comment(line);
            }
            copy.push(' ');
            rest = after;
        } else {
            let mut ends = inside.match_indices(opener).map(|(at, _)| at);
            let end = ends
                .find(|&at| (at - inside[..at].trim_end_matches('\\').len()) % 2 == 0)
                .ok_or_else(unclosed)?;
            let value = &inside[..end];
            let before = code.trim_end_matches([' ', '\t', '=', '(', ')', ']', ',', ':', '?']);
            let identifier = &before[before
                .trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_')
                .len()..];
            // In `setProperty("password", "…")` and `property("password") ?: "…"`, the name is the string before.
            let key = if before.is_empty() {
                previous_string
            } else {
                identifier
            };
            let kept = match editor.value(&[key.to_owned()], value)? {
                Edit::Keep => value.to_owned(),
                Edit::Replace(kept) => kept,
                Edit::Remove => String::new(),
            };
            copy.extend([opener, &kept, opener]);
            previous_string = value;
            rest = &inside[end + opener.len()..];
        }
    }
    Ok(copy + rest)
}
