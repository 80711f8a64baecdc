//! The XML of Maven, whose values are elements, and of NuGet, whose values are `<add key="…" value="…"/>`.

use std::collections::HashMap;

use xmlparser::{ElementEnd, Token, Tokenizer};

use super::editor::{Edit, Editor, MAX_DEPTH};
use super::{PLACEHOLDER, line_at};

#[derive(Default)]
struct Element<'a> {
    name: &'a str,
    /// Each with its whole name, and its value decoded.
    attributes: Vec<(String, String)>,
    /// Decoded, and not yet in the copy.
    text: String,
    /// How many children of each name it has had.
    children: HashMap<&'a str, usize>,
}

struct Rewriter<'a, 'b, 'c> {
    editor: &'b mut Editor<'c>,
    open: Vec<Element<'a>>,
    keys: Vec<String>,
    copy: String,
}

pub(super) fn rewrite(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    let mut rewriter = Rewriter {
        editor,
        open: Vec::new(),
        keys: Vec::new(),
        copy: String::new(),
    };
    for token in Tokenizer::from(text) {
        let token = token.map_err(|error| format!("line {} is not valid XML", error.pos().row))?;
        rewriter
            .write_token(token)
            .map_err(|why| format!("{why} in line {}", line_at(text, token.span().start())))?;
    }
    if rewriter.open.is_empty() {
        Ok(rewriter.copy + "\n")
    } else {
        Err("it ends inside an element".to_owned())
    }
}

impl<'a> Rewriter<'a, '_, '_> {
    fn write_token(&mut self, token: Token<'a>) -> Result<(), String> {
        match token {
            Token::Declaration { span, .. } => self.copy.extend([span.as_str(), "\n"]),
            Token::Comment { text, .. } => {
                for line in text.lines() {
                    self.editor.comment(line);
                }
            }
            Token::ProcessingInstruction { span, .. } => self.editor.comment(&span),
            Token::ElementStart { local, span, .. } => {
                self.start(local.as_str())?;
                self.copy.push_str(&span);
            }
            Token::Attribute {
                prefix,
                local,
                value,
                ..
            } => {
                let name = if prefix.is_empty() {
                    local.to_string()
                } else {
                    format!("{prefix}:{local}")
                };
                self.current()?.attributes.push((name, decoded(&value)));
            }
            Token::ElementEnd {
                end: ElementEnd::Close(_, name),
                span,
            } => {
                if self.current()?.name != name.as_str() {
                    return Err("the wrong element is closed".to_owned());
                }
                self.write_text()?;
                self.copy.push_str(&span);
                self.close();
            }
            Token::ElementEnd { end, span } => {
                self.write_attributes()?;
                self.copy.push_str(&span);
                if end == ElementEnd::Empty {
                    self.close();
                }
            }
            Token::Text { text } => self.current()?.text.push_str(&decoded(&text)),
            Token::Cdata { text, .. } => self.current()?.text.push_str(&text),
            Token::DtdStart { .. }
            | Token::EmptyDtd { .. }
            | Token::EntityDeclaration { .. }
            | Token::DtdEnd { .. } => {
                return Err("Ringfence does not follow the document type".to_owned());
            }
        }
        Ok(())
    }

    fn current(&mut self) -> Result<&mut Element<'a>, String> {
        self.open
            .last_mut()
            .ok_or_else(|| "something is outside every element".to_owned())
    }

    fn start(&mut self, name: &'a str) -> Result<(), String> {
        if self.open.len() == MAX_DEPTH {
            return Err(format!("elements are nested more than {MAX_DEPTH} deep"));
        }
        let mut key = name.to_owned();
        if let Some(parent) = self.open.last_mut() {
            let earlier = parent.children.entry(name).or_default();
            if *earlier > 0 {
                key = format!("{name}#{earlier}");
            }
            *earlier += 1;
            self.write_text()?;
        }
        self.keys.push(key);
        self.open.push(Element {
            name,
            ..Element::default()
        });
        Ok(())
    }

    fn close(&mut self) {
        self.open.pop();
        self.keys.pop();
    }

    fn write_text(&mut self) -> Result<(), String> {
        let element = self.current()?;
        let text = std::mem::take(&mut element.text);
        let is_value = element.children.is_empty();
        if is_value {
            let value = edited(self.editor, &self.keys, text.trim_ascii())?;
            self.copy.push_str(&value);
        } else {
            // Only the layout stays of what lies between elements.
            self.editor.comment(text.trim_ascii());
            self.copy.push_str(&text[text.trim_ascii_end().len()..]);
        }
        Ok(())
    }

    fn write_attributes(&mut self) -> Result<(), String> {
        let attributes = std::mem::take(&mut self.current()?.attributes);
        let key = attributes
            .iter()
            .find(|(name, _)| name == "key")
            .map(|(_, key)| key);
        for (name, value) in &attributes {
            let mut keys = self.keys.clone();
            match (name.as_str(), key) {
                ("key", _) => {
                    let kept = self
                        .editor
                        .key(value)
                        .unwrap_or_else(|| PLACEHOLDER.to_owned());
                    self.copy.extend([" key=\"", &encoded(&kept), "\""]);
                    continue;
                }
                ("value", Some(key)) => {
                    keys.pop();
                    keys.push(key.clone());
                }
                _ => keys.push(name.clone()),
            }
            let value = edited(self.editor, &keys, value)?;
            self.copy.extend([" ", name, "=\"", &value, "\""]);
        }
        Ok(())
    }
}

fn edited(editor: &mut Editor<'_>, keys: &[String], value: &str) -> Result<String, String> {
    Ok(match editor.value(keys, value)? {
        Edit::Keep => encoded(value),
        Edit::Replace(value) => encoded(&value),
        Edit::Remove => String::new(),
    })
}

fn encoded(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// An entity that XML does not define stays as it is written.
fn decoded(text: &str) -> String {
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once(';')
            .and_then(|(name, rest)| Some((entity(name)?, rest)))
        {
            Some((letter, rest)) => plain.extend([letter].into_iter().chain(rest.chars())),
            None => plain.extend(["&", piece]),
        }
    }
    plain
}

fn entity(name: &str) -> Option<char> {
    match name {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ => char::from_u32(match name.strip_prefix("#x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok()?,
            None => name.strip_prefix('#')?.parse().ok()?,
        }),
    }
}
