//! The code in the README and in `docs`. Comments on the lines just above a block say how to test it:
//!
//! | Comment | Meaning |
//! |---|---|
//! | `<!-- not run: REASON -->` | The block is not run. Its `ringfence` lines are still parsed. |
//! | ``<!-- not run `TEXT`: REASON -->`` | The same, for its commands that contain `TEXT`. |
//! | `<!-- first: SCRIPT -->` | Bash runs this before the block. |
//! | `<!-- from: PATH -->` | The block is an excerpt of that file. |

use std::fs;
use std::path::Path;

pub struct Block {
    /// `FILE:LINE`
    pub place: String,
    /// `inline` for a span of code in a paragraph.
    pub language: String,
    pub text: String,
    pub comments: Vec<String>,
}

impl Block {
    /// Each command of a shell block, and the output that a `console` block shows for it.
    pub fn commands(&self) -> Vec<(String, Option<String>)> {
        let text = self.text.replace("\\\n", "");
        match self.language.as_str() {
            "sh" | "bash" | "shell" => text.lines().map(|line| (line.to_owned(), None)).collect(),
            "console" => (format!("\n{text}").split("\n$ ").skip(1))
                .map(|part| part.split_once('\n').unwrap_or((part, "")))
                .map(|(command, output)| (command.to_owned(), Some(output.to_owned())))
                .collect(),
            _ => Vec::new(),
        }
    }
}

pub fn blocks(root: &Path) -> Vec<Block> {
    let docs = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut pages: Vec<_> = docs
        .map(|name| format!("docs/{}", name.display()))
        .collect();
    pages.retain(|page| page.ends_with(".md"));
    pages.push("README.md".into());
    pages.sort();
    pages
        .iter()
        .flat_map(|page| of_page(page, &fs::read_to_string(root.join(page)).unwrap()))
        .collect()
}

fn of_page(page: &str, text: &str) -> Vec<Block> {
    let (mut blocks, mut comments, mut lines) = (Vec::new(), Vec::new(), text.lines().zip(1..));
    while let Some((line, number)) = lines.next() {
        let block = |language: &str, text, comments| Block {
            place: format!("{page}:{number}"),
            language: language.into(),
            text,
            comments,
        };
        if let Some(comment) = line
            .trim()
            .strip_prefix("<!--")
            .and_then(|rest| rest.strip_suffix("-->"))
        {
            comments.push(comment.trim().to_owned());
        } else if let Some((indent, language)) = line
            .split_once("```")
            .filter(|(indent, _)| indent.trim().is_empty())
        {
            let body = lines
                .by_ref()
                .map(|(line, _)| line)
                .take_while(|line| line.trim() != "```");
            let body = body
                .map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line)))
                .collect();
            blocks.push(block(language, body, std::mem::take(&mut comments)));
        } else if !line.trim().is_empty() {
            comments.clear();
            let spans = line.split('`').skip(1).step_by(2);
            blocks.extend(spans.map(|span| block("inline", span.replace("\\|", "|"), Vec::new())));
        }
    }
    blocks
}
