//! Finds the code, links and headings in the Markdown files at the top of the repository and under `docs`.
//!
//! Comments on the lines just above a code block say how to test it:
//!
//! | Comment | Meaning |
//! |---|---|
//! | `<!-- not run: REASON -->` | The block is not run. Its `ringfence` lines are still parsed. |
//! | ``<!-- not run `TEXT`: REASON -->`` | The same, for its commands that contain `TEXT`. |
//! | `<!-- first: SCRIPT -->` | Bash runs this before the block. |
//! | `<!-- from: PATH -->` | The block is an excerpt of that file. |
//! | `<!-- configuration -->` | The block must load as a `config.toml`. |

use std::fs;
use std::path::Path;

/// A fenced code block, or a span of code in a paragraph.
pub struct Block {
    /// `FILE:LINE`
    pub place: String,
    /// `inline` for a span of code in a paragraph.
    pub language: String,
    pub text: String,
    pub comments: Vec<String>,
}

pub struct ShellCommand {
    pub line: String,
    /// The output that a `console` block shows for it.
    pub output: Option<String>,
}

pub struct Link {
    /// `FILE:LINE`
    pub place: String,
    pub target: String,
}

#[derive(Default)]
pub struct Page {
    /// From the top of the repository.
    pub path: String,
    pub blocks: Vec<Block>,
    pub links: Vec<Link>,
    /// The anchor of each heading.
    pub anchors: Vec<String>,
}

impl Block {
    pub fn commands(&self) -> Vec<ShellCommand> {
        let text = self.text.replace("\\\n", "");
        let mut commands = Vec::new();
        match self.language.as_str() {
            "sh" | "bash" | "shell" => {
                for line in text.lines() {
                    commands.push(ShellCommand {
                        line: line.into(),
                        output: None,
                    });
                }
            }
            "console" => {
                for part in format!("\n{text}").split("\n$ ").skip(1) {
                    let (line, output) = part.split_once('\n').unwrap_or((part, ""));
                    commands.push(ShellCommand {
                        line: line.into(),
                        output: Some(output.into()),
                    });
                }
            }
            _ => {}
        }
        commands
    }
}

impl Page {
    pub fn parse(path: &str, text: &str) -> Self {
        let mut page = Self {
            path: path.into(),
            ..Self::default()
        };
        let mut comments = Vec::new();
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let place = format!("{path}:{number}");
            let trimmed = line.trim();
            if let Some(comment) = trimmed.strip_prefix("<!--")
                && let Some(comment) = comment.strip_suffix("-->")
            {
                comments.push(comment.trim().to_owned());
            } else if let Some(language) = trimmed.strip_prefix("```") {
                let indent = &line[..line.len() - line.trim_start().len()];
                let mut text = String::new();
                for (line, _) in lines.by_ref().take_while(|(line, _)| line.trim() != "```") {
                    text += line.strip_prefix(indent).unwrap_or(line);
                    text.push('\n');
                }
                let comments = std::mem::take(&mut comments);
                page.blocks.push(Block {
                    place,
                    language: language.into(),
                    text,
                    comments,
                });
            } else if !trimmed.is_empty() {
                comments.clear();
                page.add_prose(&place, line);
            }
        }
        page
    }

    fn add_prose(&mut self, place: &str, line: &str) {
        if line.starts_with('#') {
            self.anchors
                .push(anchor(line.trim_start_matches('#').trim()));
        }
        for span in line.split('`').skip(1).step_by(2) {
            self.blocks.push(Block {
                place: place.into(),
                language: "inline".into(),
                text: span.replace("\\|", "|"),
                comments: Vec::new(),
            });
        }
        for target in link_targets(line) {
            self.links.push(Link {
                place: place.into(),
                target: target.into(),
            });
        }
    }
}

/// The targets of each `[text](target)` in a line, or that of a definition, `[name]: target`.
fn link_targets(line: &str) -> Vec<&str> {
    if line.starts_with('[')
        && let Some((_, rest)) = line.split_once(']')
        && let Some(target) = rest.strip_prefix(": ")
    {
        return vec![target.trim()];
    }
    line.split("](")
        .skip(1)
        .filter_map(|rest| rest.split(')').next())
        .collect()
}

/// The anchor that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
    anchor
}

pub fn pages(root: &Path) -> Vec<Page> {
    let mut pages = Vec::new();
    let mut directories = vec![root.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let relative = path.strip_prefix(root).unwrap();
            if relative.starts_with("docs") && path.is_dir() {
                directories.push(path);
            } else if path.extension() == Some("md".as_ref()) {
                let text = fs::read_to_string(&path).unwrap();
                pages.push(Page::parse(&relative.to_string_lossy(), &text));
            }
        }
    }
    pages.sort_by(|a, b| a.path.cmp(&b.path));
    pages
}

pub fn blocks(root: &Path) -> Vec<Block> {
    pages(root)
        .into_iter()
        .flat_map(|page| page.blocks)
        .collect()
}
