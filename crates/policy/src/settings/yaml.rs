//! Rewrites YAML. The copy is in block style with one line for each value, which is all that Bundler's own parser reads.

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::double_quoted;
use super::editor::{Edit, Editor, MAX_DEPTH};

struct Rewriter<'a, 'b, 'c> {
    parser: Parser<'a, StrInput<'a>>,
    editor: &'b mut Editor<'c>,
    keys: Vec<String>,
    line: usize,
}

pub(super) fn rewrite(text: &str, editor: &mut Editor<'_>) -> Result<String, String> {
    editor.comments(text, &['#']);
    let mut rewriter = Rewriter {
        parser: Parser::new_from_str(text),
        editor,
        keys: Vec::new(),
        line: 1,
    };
    let mut copy = String::new();
    loop {
        match rewriter.next()? {
            Event::StreamEnd => return Ok(copy),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            Event::Scalar(text, ..) if !text.is_empty() => {
                return Err(format!("line {} is not `key: value`", rewriter.line));
            }
            top => copy.extend(["---", &rewriter.node(top)?.unwrap_or_default(), "\n"]),
        }
    }
}

fn written(text: &str, style: ScalarStyle) -> String {
    if style == ScalarStyle::Plain && !text.contains('\n') {
        text.to_owned()
    } else {
        double_quoted(text)
    }
}

impl<'a> Rewriter<'a, '_, '_> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => Err(format!("line {} is not valid YAML", error.marker().line())),
            None => Err("it ends too soon".to_owned()),
        }
    }

    /// What follows the node's key or dash in the copy. `None` if the node is left out.
    fn node(&mut self, start: Event<'a>) -> Result<Option<String>, String> {
        if self.keys.len() > MAX_DEPTH {
            return Err(format!(
                "line {} is nested more than {MAX_DEPTH} deep",
                self.line
            ));
        }
        match start {
            Event::Scalar(text, style, _, None) => {
                Ok(match self.editor.value(&self.keys, &text)? {
                    Edit::Keep => Some(format!(" {}", written(&text, style))),
                    Edit::Replace(text) => Some(format!(" {}", double_quoted(&text))),
                    Edit::Remove => None,
                })
            }
            Event::SequenceStart(_, None) => self.sequence().map(Some),
            Event::MappingStart(_, None) => self.mapping().map(Some),
            // An alias could bring a secret to a harmless key, or the other way round.
            _ => Err(format!(
                "line {} has a YAML alias or tag, which Ringfence does not follow",
                self.line
            )),
        }
    }

    fn child(&mut self, key: String, start: Event<'a>) -> Result<Option<String>, String> {
        self.keys.push(key);
        let child = self.node(start);
        self.keys.pop();
        child
    }

    fn sequence(&mut self) -> Result<String, String> {
        let indent = "  ".repeat(self.keys.len());
        let mut copy = String::new();
        for index in 0_usize.. {
            let start = self.next()?;
            if start == Event::SequenceEnd {
                break;
            }
            if let Some(item) = self.child(format!("#{index}"), start)? {
                copy.extend(["\n", &indent, "-", &item]);
            }
        }
        Ok(if copy.is_empty() {
            " []".to_owned()
        } else {
            copy
        })
    }

    fn mapping(&mut self) -> Result<String, String> {
        let indent = "  ".repeat(self.keys.len());
        let mut copy = String::new();
        loop {
            let (key, style) = match self.next()? {
                Event::MappingEnd => {
                    return Ok(if copy.is_empty() {
                        " {}".to_owned()
                    } else {
                        copy
                    });
                }
                Event::Scalar(key, style, ..) => (key, style),
                _ => return Err(format!("a key in line {} is not a plain value", self.line)),
            };
            let start = self.next()?;
            let value = self.child(key.to_string(), start)?;
            if let (Some(key), Some(value)) = (self.editor.key(&key), value) {
                copy.extend(["\n", &indent, &written(&key, style), ":", &value]);
            }
        }
    }
}
