//! Rewrites git's configuration without its secrets.

use ringfence_base::url;

use super::editor::{Edit, Editor};
use crate::git::parse_config;

fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

pub(super) fn rewrite(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let settings = parse_config(text.as_bytes())
        .ok_or("it is not in git's syntax; `git config --list` shows where, if git agrees")?;
    editor.comments(text, &['#', ';']);
    // The parser drops a header that has no settings.
    for header in text
        .lines()
        .filter(|line| line.trim_ascii_start().starts_with('['))
    {
        if url::occurs_in(header) {
            editor.key(header.split('"').nth(1).unwrap_or(header));
        }
    }
    let mut copy = String::new();
    let mut last_header = String::new();
    for setting in settings {
        let mut keys = vec![setting.section.clone()];
        let header = match &setting.subsection {
            Some(subsection) => {
                let Some(subsection) = editor.key(&String::from_utf8_lossy(subsection)) else {
                    continue;
                };
                let header = format!("[{} {}]\n", setting.section, quoted(&subsection));
                keys.push(subsection);
                header
            }
            None => format!("[{}]\n", setting.section),
        };
        keys.push(setting.name.clone());
        let assignment = match setting.value.as_deref().map(String::from_utf8_lossy) {
            None => String::new(),
            Some(value) => match editor.value(&keys, &value)? {
                Edit::Keep => format!(" = {}", quoted(&value)),
                Edit::Replace(value) => format!(" = {}", quoted(&value)),
                Edit::Remove => continue,
            },
        };
        if header != last_header {
            copy.push_str(&header);
            last_header = header;
        }
        copy.extend(["\t", &setting.name, &assignment, "\n"]);
    }
    Ok(copy)
}
