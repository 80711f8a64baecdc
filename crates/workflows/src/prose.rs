//! Makes a model's prose safe to print.

use ringfence_base::text::escaped;

/// Escapes all but the line breaks. Prose is read and never decoded, so its backslashes are not doubled.
pub fn printable(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.trim().lines() {
        let pieces: Vec<_> = line
            .replace('\t', "    ")
            .split('\\')
            .map(escaped)
            .collect();
        lines.push(pieces.join("\\"));
    }
    lines.join("\n")
}

/// Starts each line with a bar, so that none can pass for one of Ringfence's, or for a command to a CI runner.
pub fn block_quote(text: &str) -> String {
    text.lines().map(|line| format!("  | {line}\n")).collect()
}
