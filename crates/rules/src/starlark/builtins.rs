//! Operators, methods and built-in functions.

use super::{Arguments, Heap, ScriptResult, Value};

const OVERFLOW: &str = "the integer is out of range";

fn text(text: impl AsRef<str>) -> Value {
    Value::Str(text.as_ref().into())
}

impl Heap {
    pub(super) fn apply_operator(
        &mut self,
        operator: &str,
        left: &Value,
        right: &Value,
    ) -> ScriptResult<Value> {
        use Value::{Bool, Int, List, Str, Tuple};
        Ok(match (operator, left, right) {
            ("==" | "!=", ..) => Bool(self.equal(left, right, 0)? == (operator == "==")),
            // The parser gives `not in` as `not`.
            ("in" | "not", _, Str(_)) => {
                Bool(self.string(right)?.contains(&self.string(left)?) == (operator == "in"))
            }
            ("in" | "not", ..) => Bool(self.position(right, left)?.is_some() == (operator == "in")),
            ("<", Int(a), Int(b)) | (">", Int(b), Int(a)) => Bool(a < b),
            ("<=", Int(a), Int(b)) | (">=", Int(b), Int(a)) => Bool(a <= b),
            ("+", Int(a), Int(b)) => Int(a.checked_add(*b).ok_or(OVERFLOW)?),
            ("-", Int(a), Int(b)) => Int(a.checked_sub(*b).ok_or(OVERFLOW)?),
            ("+", Str(_), Str(_)) => text(self.string(left)? + &self.string(right)?),
            ("+", List(_), List(_)) | ("+", Tuple(_), Tuple(_)) => {
                let items = [self.items(left)?, self.items(right)?].concat();
                self.store(if let List(_) = left { List } else { Tuple }, items)?
            }
            ("%", Str(_), _) => self.interpolate(left, right)?,
            _ => return Err(format!("`{operator}` is not supported for these values").into()),
        })
    }

    /// `template % values`.
    fn interpolate(&mut self, template: &Value, values: &Value) -> ScriptResult<Value> {
        let values = if let Value::Tuple(_) = values {
            self.items(values)?
        } else {
            vec![values.clone()]
        };
        let template = self.string(template)?;
        let mut values = values.iter();
        let mut out = String::new();
        let mut chars = template.chars();
        while let Some(c) = chars.next() {
            if c != '%' {
                out.push(c);
                continue;
            }
            match chars.next() {
                Some('%') => out.push('%'),
                Some('s' | 'd') => {
                    let value = values.next().ok_or("too few values for `%`")?;
                    out += &self.display(value)?;
                }
                _ => return Err("only `%s`, `%d` and `%%` are supported".into()),
            }
        }
        if values.next().is_some() {
            Err("too many values for `%`".into())
        } else {
            Ok(text(out))
        }
    }

    /// Replaces each `{field}`.
    pub(super) fn format_fields(
        &mut self,
        template: &str,
        mut field: impl FnMut(&str) -> Option<Value>,
    ) -> ScriptResult<Value> {
        self.charge(template.len())?;
        let mut rest = template;
        let mut out = String::new();
        while let Some(brace) = rest.find(['{', '}']) {
            out += &rest[..brace];
            rest = &rest[brace..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                out += &rest[..1];
                rest = &rest[2..];
            } else {
                let (name, after) = rest
                    .strip_prefix('{')
                    .and_then(|inside| inside.split_once('}'))
                    .ok_or("unmatched brace")?;
                rest = after;
                out += &self.display(
                    &field(name).ok_or("only a defined name is supported between braces")?,
                )?;
            }
        }
        Ok(text(out + rest))
    }

    /// The item of a list or tuple at an index, or the value of a dict for a key.
    fn slot(&mut self, container: &Value, key: &Value) -> ScriptResult<Option<&mut Value>> {
        let (cell, index) = match (container, key) {
            (&Value::Dict(cell), _) => (
                cell,
                self.position(container, key)?.map(|index| 2 * index + 1),
            ),
            (&(Value::List(cell) | Value::Tuple(cell)), &Value::Int(index)) => (
                cell,
                usize::try_from(from_start(index, self.cells[cell].len())).ok(),
            ),
            _ => return Err("only lists and tuples, by integer, and dicts can be indexed".into()),
        };
        Ok(index.and_then(|index| self.cells[cell].get_mut(index)))
    }

    pub(super) fn get(&mut self, container: &Value, key: &Value) -> ScriptResult<Value> {
        Ok(self
            .slot(container, key)?
            .ok_or("no such index or key")?
            .clone())
    }

    pub(super) fn set(&mut self, container: &Value, key: Value, value: Value) -> ScriptResult<()> {
        match (container, self.slot(container, &key)?) {
            (Value::List(_) | Value::Dict(_), Some(slot)) => *slot = value,
            (Value::Dict(cell), None) => self.cells[*cell].extend([key, value]),
            _ => return Err("this item cannot be assigned".into()),
        }
        Ok(())
    }

    pub(super) fn slice(&mut self, whole: &Value, from: &Value, to: &Value) -> ScriptResult<Value> {
        fn part<'a, T>(items: &'a [T], from: &Value, to: &Value) -> ScriptResult<&'a [T]> {
            let bound = |value: &Value, default| match *value {
                Value::None => Ok(default),
                Value::Int(index) => {
                    Ok(from_start(index, items.len()).clamp(0, items.len() as i64) as usize)
                }
                _ => value.unexpected("an integer"),
            };
            Ok(items
                .get(bound(from, 0)?..bound(to, items.len())?)
                .unwrap_or_default())
        }
        let kind = match whole {
            Value::List(_) => Value::List,
            Value::Tuple(_) => Value::Tuple,
            _ => {
                let chars: Vec<_> = self.string(whole)?.chars().collect();
                return Ok(text(String::from_iter(part(&chars, from, to)?)));
            }
        };
        let items = self.items(whole)?;
        self.store(kind, part(&items, from, to)?.to_vec())
    }

    fn pairs(&mut self, pairs: impl Iterator<Item = (Value, Value)>) -> ScriptResult<Value> {
        let pairs = pairs
            .map(|(a, b)| self.store(Value::Tuple, vec![a, b]))
            .collect::<ScriptResult<_>>()?;
        self.store(Value::List, pairs)
    }

    fn texts<'a>(&mut self, parts: impl Iterator<Item = &'a str>) -> ScriptResult<Value> {
        let parts = parts
            .map(|part| self.charge(1).map(|()| text(part)))
            .collect::<ScriptResult<_>>()?;
        self.store(Value::List, parts)
    }

    fn join<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a str>,
        between: &str,
    ) -> ScriptResult<Value> {
        let parts = parts
            .map(|part| self.charge_for(between).map(|()| part))
            .collect::<ScriptResult<Vec<_>>>()?;
        Ok(text(parts.join(between)))
    }

    fn range(&mut self, from: i64, to: i64) -> ScriptResult<Value> {
        self.charge(usize::try_from(to.saturating_sub(from).max(0)).unwrap_or(usize::MAX))?;
        self.store(Value::List, (from..to).map(Value::Int).collect())
    }

    /// `None` if the language has no such function.
    pub(super) fn function(
        &mut self,
        name: &str,
        arguments: &Arguments,
    ) -> ScriptResult<Option<Value>> {
        Ok(Some(match (name, &arguments.positional[..]) {
            _ if !arguments.keywords.is_empty() => return Ok(None),
            ("len", [value @ Value::Str(_)]) => {
                Value::Int(self.string(value)?.chars().count() as i64)
            }
            ("len", [value]) => Value::Int(self.items(value)?.len() as i64),
            ("str", [value]) => text(self.display(value)?),
            ("list", [value]) => self
                .items(value)
                .and_then(|items| self.store(Value::List, items))?,
            ("range", &[Value::Int(to)]) => self.range(0, to)?,
            ("range", &[Value::Int(from), Value::Int(to)]) => self.range(from, to)?,
            ("enumerate", [value]) => {
                let items = self.items(value)?;
                self.pairs((0..).map(Value::Int).zip(items))?
            }
            ("zip", [left, right]) => {
                let pairs = self.items(left)?.into_iter().zip(self.items(right)?);
                self.pairs(pairs)?
            }
            ("sorted", [value]) => {
                let mut texts = self
                    .items(value)?
                    .iter()
                    .map(|item| self.string(item))
                    .collect::<ScriptResult<Vec<_>>>()?;
                texts.sort();
                self.texts(texts.iter().map(String::as_str))?
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn method(
        &mut self,
        receiver: &Value,
        name: &str,
        arguments: &Arguments,
    ) -> ScriptResult<Value> {
        Ok(match (receiver, name, &arguments.positional[..]) {
            (Value::Str(template), "format", positional) => {
                self.charge(template.len().saturating_mul(arguments.keywords.len()))?;
                let mut unused = positional.iter();
                self.format_fields(template, |field| match field.parse::<usize>() {
                    Ok(index) => positional.get(index).cloned(),
                    _ if field.is_empty() => unused.next().cloned(),
                    _ => arguments
                        .keywords
                        .iter()
                        .find(|(name, _)| **name == *field)
                        .map(|(_, v)| v.clone()),
                })?
            }
            _ if !arguments.keywords.is_empty() => return unsupported(name),
            (Value::Str(_), _, positional) => self.string_method(receiver, name, positional)?,
            (&Value::List(cell), "append" | "extend", [value]) => {
                let items = if name == "append" {
                    vec![value.clone()]
                } else {
                    self.items(value)?
                };
                self.cells[cell].extend(items);
                Value::None
            }
            (Value::Dict(_), "get", [key, default @ ..]) if default.len() < 2 => self
                .slot(receiver, key)?
                .as_deref()
                .or(default.first())
                .cloned()
                .unwrap_or(Value::None),
            (&Value::Dict(cell), "keys" | "values" | "items", []) => {
                let keys = self.items(receiver)?;
                let values: Vec<_> = self.cells[cell]
                    .iter()
                    .skip(1)
                    .step_by(2)
                    .cloned()
                    .collect();
                match name {
                    "keys" => self.store(Value::List, keys)?,
                    "values" => self.store(Value::List, values)?,
                    _ => self.pairs(keys.into_iter().zip(values))?,
                }
            }
            _ => return unsupported(name),
        })
    }

    fn string_method(
        &mut self,
        receiver: &Value,
        name: &str,
        arguments: &[Value],
    ) -> ScriptResult<Value> {
        let this = self.string(receiver)?;
        let arguments = match (name, arguments) {
            ("join", [parts]) => self.items(parts)?,
            ("join", _) => return unsupported(name),
            _ => arguments.to_vec(),
        };
        let arguments = arguments
            .iter()
            .map(|value| self.string(value))
            .collect::<ScriptResult<Vec<_>>>()?;
        Ok(match (name, &arguments[..]) {
            ("join", parts) => self.join(parts.iter().map(String::as_str), &this)?,
            ("split", []) => self.texts(this.split_whitespace())?,
            ("split", [separator]) => self.texts(this.split(separator))?,
            ("splitlines", []) => self.texts(this.lines())?,
            ("replace", [old, new]) => self.join(this.split(old), new)?,
            ("strip", []) => text(this.trim()),
            ("lower", []) => text(this.to_lowercase()),
            ("upper", []) => text(this.to_uppercase()),
            ("startswith", [start]) => Value::Bool(this.starts_with(start)),
            ("endswith", [end]) => Value::Bool(this.ends_with(end)),
            _ => return unsupported(name),
        })
    }
}

/// A negative index counts from the end.
fn from_start(index: i64, length: usize) -> i64 {
    if index < 0 {
        index + length as i64
    } else {
        index
    }
}

fn unsupported(method: &str) -> ScriptResult<Value> {
    Err(format!("the method `{method}` is not supported for this value and these arguments").into())
}
