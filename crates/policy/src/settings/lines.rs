//! The syntaxes that have a setting on each line.

use ringfence_base::url;

use super::editor::{Edit, Editor};
use super::{double_quoted, names};

/// Numbered from 1. A lone carriage return ends a line too, for npm, Python and Java.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

fn unquoted(text: &str) -> &str {
    let inner = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inner('"').or_else(|| inner('\'')).unwrap_or(text)
}

/// Decides about one `key = value` line. If the key is itself a secret, the whole line is removed.
fn edit_line(editor: &mut Editor<'_>, key: &str, value: &str) -> Result<Edit, String> {
    let edit = editor.value(&[key.to_owned()], value)?;
    if value.trim_matches('=').is_empty() && names::is_random(key) {
        editor.has_secret = true;
        return Ok(Edit::Remove);
    }
    Ok(if editor.key(key).as_deref() == Some(key) {
        edit
    } else {
        Edit::Remove
    })
}

/// Splits a value of npm's from the comment after it.
fn split_comment(text: &str) -> (&str, &str) {
    if unquoted(text) != text {
        return (text, "");
    }
    let mut is_escaped = false;
    for (at, letter) in text.char_indices() {
        if matches!(letter, ';' | '#') && !is_escaped {
            return (text[..at].trim_ascii(), &text[at..]);
        }
        is_escaped = letter == '\\' && !is_escaped;
    }
    (text, "")
}

pub(super) fn npmrc(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let mut copy = String::new();
    for (_, line) in numbered_lines(text) {
        let line = line.trim_ascii();
        if line.is_empty() || line.starts_with([';', '#']) {
            editor.comment(line);
            continue;
        }
        let Some((key, rest)) = line.split_once('=') else {
            // A section, or a switch that is on.
            let is_name = |byte: u8| byte.is_ascii_lowercase() || b"[]-_".contains(&byte);
            let (name, comment) = split_comment(line);
            if name.bytes().all(is_name) {
                editor.comment(comment);
                copy.extend([name, "\n"]);
            } else {
                editor.comment(line);
            }
            continue;
        };
        let key = key.trim_ascii();
        let (written, comment) = split_comment(rest.trim_ascii());
        editor.comment(comment);
        // An unescaped `#` or `;` in a URL's password would leave the start of that password in the value.
        let is_cut = url::occurs_in(written)
            && comment
                .split(' ')
                .next()
                .is_some_and(|rest| rest.contains('@'));
        let value = if is_cut {
            rest.trim_ascii()
        } else {
            unquoted(written)
        };
        match edit_line(
            editor,
            unquoted(key),
            &value.replace("\\;", ";").replace("\\#", "#"),
        )? {
            Edit::Keep => copy.extend([key, "=", written, "\n"]),
            Edit::Replace(value) => copy.extend([key, "=", &value, "\n"]),
            Edit::Remove => {}
        }
    }
    Ok(copy)
}

/// Splits a word or a quoted string of Yarn's from the rest of its line.
fn split_word(text: &str) -> Option<(&str, &str)> {
    let end = match text.strip_prefix('"') {
        Some(inner) => {
            let mut ends = inner.match_indices('"').map(|(at, _)| at);
            ends.find(|&at| (at - inner[..at].trim_end_matches('\\').len()) % 2 == 0)? + 2
        }
        None => text.find([' ', '\t']).unwrap_or(text.len()),
    };
    Some((&text[..end], text[end..].trim_ascii()))
}

pub(super) fn yarnrc(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let mut copy = String::new();
    for (number, line) in numbered_lines(text) {
        let line = line.trim_ascii();
        if line.is_empty() || line.starts_with('#') {
            editor.comment(line);
            continue;
        }
        let unclosed = || format!("a quote in line {number} is not closed");
        let (key, rest) = split_word(line).ok_or_else(unclosed)?;
        let (written, comment) =
            split_word(rest.trim_start_matches([':', ' '])).ok_or_else(unclosed)?;
        if written.is_empty() || !(comment.is_empty() || comment.starts_with('#')) {
            return Err(format!("line {number} is not a key and one value"));
        }
        editor.comment(comment);
        let key = key.trim_end_matches(':');
        match edit_line(editor, unquoted(key), unquoted(written))? {
            Edit::Keep => copy.extend([key, " ", written, "\n"]),
            Edit::Replace(value) => copy.extend([key, " ", &double_quoted(&value), "\n"]),
            Edit::Remove => {}
        }
    }
    Ok(copy)
}

pub(super) fn ini(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let indent = |line: &str| line.len() - line.trim_ascii_start().len();
    let is_comment =
        |line: &str| line.trim_ascii().is_empty() || line.trim_ascii().starts_with([';', '#']);
    editor.comments(text, &[';', '#']);
    let mut lines = numbered_lines(text)
        .filter(|(_, line)| !is_comment(line))
        .peekable();
    let mut copy = String::new();
    while let Some((number, line)) = lines.next() {
        if let Some((section, rest)) = line
            .trim_ascii()
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
        {
            editor.comment(rest);
            copy.extend(["[", section, "]\n"]);
            continue;
        }
        let (key, first) = line
            .split_once(['=', ':'])
            .ok_or_else(|| format!("line {number} has no `=`"))?;
        // A URL that has lost its indentation.
        if first.starts_with("//") {
            return Err(format!("line {number} has no key"));
        }
        let mut parts = vec![first];
        while let Some((_, next)) = lines.next_if(|(_, next)| indent(next) > indent(line)) {
            parts.push(next);
        }
        // To pip, a comment after a value is more of that value.
        let parts = parts
            .iter()
            .map(|part| part.split(" #").next().unwrap_or(part));
        let parts: Vec<_> = parts
            .map(|part| part.split(" ;").next().unwrap_or(part).trim_ascii())
            .collect();
        let key = key.trim_ascii();
        let value = parts.join("\n");
        let value = match edit_line(editor, key, value.trim_ascii())? {
            Edit::Keep => value,
            Edit::Replace(value) => value,
            Edit::Remove => continue,
        };
        copy.extend([key, " = ", &value.replace('\n', "\n    "), "\n"]);
    }
    Ok(copy)
}

/// Resolves Java's escapes.
fn unescaped(text: &str) -> String {
    let mut letters = text.chars();
    let mut plain = String::new();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            plain.push(letter);
            continue;
        }
        plain.extend(match letters.next() {
            Some('t') => Some('\t'),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('u') => {
                let digits: String = letters.by_ref().take(4).collect();
                u32::from_str_radix(&digits, 16)
                    .ok()
                    .and_then(char::from_u32)
            }
            other => other,
        });
    }
    plain
}

pub(super) fn properties(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let continues = |line: &str| (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
    let mut lines = numbered_lines(text).map(|(_, line)| line.trim_ascii_start());
    let mut copy = String::new();
    while let Some(mut last) = lines.next() {
        if last.is_empty() || last.starts_with(['#', '!']) {
            editor.comment(last);
            continue;
        }
        let mut line = last.to_owned();
        while continues(last) {
            line.pop();
            last = lines.next().unwrap_or_default();
            line.push_str(last);
        }
        let mut separators = line.match_indices(['=', ':', ' ', '\t']).map(|(at, _)| at);
        let (key, rest) = line.split_at(
            separators
                .find(|&at| !continues(&line[..at]))
                .unwrap_or(line.len()),
        );
        let rest = rest.trim_ascii_start();
        let written = rest
            .strip_prefix(['=', ':'])
            .unwrap_or(rest)
            .trim_ascii_start();
        // To Java, a comment after a value is more of that value.
        if let Some((_, comment)) = written.split_once(" #") {
            editor.comment(comment);
        }
        let written = written.split(" #").next().unwrap_or(written);
        match edit_line(editor, &unescaped(key), &unescaped(written))? {
            Edit::Keep => copy.extend([key, "=", written, "\n"]),
            Edit::Replace(value) => {
                let value = value
                    .replace('\\', "\\\\")
                    .replace('\n', "\\n")
                    .replace('\r', "\\r");
                copy.extend([key, "=", &value, "\n"]);
            }
            Edit::Remove => {}
        }
    }
    Ok(copy)
}

pub(super) fn env(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let mut copy = String::new();
    for (_, line) in numbered_lines(text) {
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            editor.comment(line);
            continue;
        }
        match line.split_once('=') {
            // It names the ways to sign in, and a command among them is judged as any text is.
            Some(("GOAUTH", ways)) if editor.key(ways).as_deref() == Some(ways) => {
                copy.extend([line, "\n"])
            }
            Some((key, value)) => match edit_line(editor, key, value)? {
                Edit::Keep => copy.extend([line, "\n"]),
                Edit::Replace(value) => copy.extend([key, "=", &value, "\n"]),
                Edit::Remove => {}
            },
            None => editor.comment(line),
        }
    }
    Ok(copy)
}
