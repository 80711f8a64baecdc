//! Operators, methods and built-in functions.

use super::{Arguments, Heap, Outcome, Value};

const OVERFLOW: &str = "the integer is out of range";

fn text(text: impl AsRef<str>) -> Value {
    Value::Str(text.as_ref().into())
}

impl Heap {
    pub(super) fn operate(
        &mut self,
        operator: &str,
        left: &Value,
        right: &Value,
    ) -> Outcome<Value> {
        use Value::{Bool, Int, List, Str, Tuple};
        Ok(match (operator, left, right) {
            ("==" | "!=", ..) => Bool(self.equal(left, right, 0)? == (operator == "==")),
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

    fn interpolate(&mut self, template: &Value, values: &Value) -> Outcome<Value> {
        let values = if let Value::Tuple(_) = values {
            self.items(values)?
        } else {
            vec![values.clone()]
        };
        let (template, mut values, mut out) =
            (self.string(template)?, values.iter(), String::new());
        let mut chars = template.chars();
        while let Some(c) = chars.next() {
            match (c == '%').then(|| chars.next()) {
                None | Some(Some('%')) => out.push(c),
                Some(Some('s' | 'd')) => {
                    out += &self.shown(values.next().ok_or("too few values for `%`")?)?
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
    pub(super) fn fill(
        &mut self,
        template: &str,
        mut field: impl FnMut(&str) -> Option<Value>,
    ) -> Outcome<Value> {
        self.spend(template.len())?;
        let (mut rest, mut out) = (template, String::new());
        while let Some(brace) = rest.find(['{', '}']) {
            out += &rest[..brace];
            rest = &rest[brace..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                out += &rest[..1];
                rest = &rest[2..];
            } else {
                let name;
                (name, rest) = rest
                    .strip_prefix('{')
                    .and_then(|r| r.split_once('}'))
                    .ok_or("unmatched brace")?;
                out += &self.shown(
                    &field(name).ok_or("only a defined name is supported between braces")?,
                )?;
            }
        }
        Ok(text(out + rest))
    }

    fn slot(&mut self, container: &Value, key: &Value) -> Outcome<Option<&mut Value>> {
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

    pub(super) fn get(&mut self, container: &Value, key: &Value) -> Outcome<Value> {
        Ok(self
            .slot(container, key)?
            .ok_or("no such index or key")?
            .clone())
    }

    pub(super) fn set(&mut self, container: &Value, key: Value, value: Value) -> Outcome<()> {
        match (container, self.slot(container, &key)?) {
            (Value::List(_) | Value::Dict(_), Some(slot)) => *slot = value,
            (Value::Dict(cell), None) => self.cells[*cell].extend([key, value]),
            _ => return Err("this item cannot be assigned".into()),
        }
        Ok(())
    }

    pub(super) fn slice(&mut self, whole: &Value, from: &Value, to: &Value) -> Outcome<Value> {
        fn part<'a, T>(items: &'a [T], from: &Value, to: &Value) -> Outcome<&'a [T]> {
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

    fn pairs(&mut self, pairs: impl Iterator<Item = (Value, Value)>) -> Outcome<Value> {
        let pairs = pairs
            .map(|(a, b)| self.store(Value::Tuple, vec![a, b]))
            .collect::<Outcome<_>>()?;
        self.store(Value::List, pairs)
    }

    fn texts<'a>(&mut self, parts: impl Iterator<Item = &'a str>) -> Outcome<Value> {
        let parts = parts
            .map(|part| self.spend(1).map(|()| text(part)))
            .collect::<Outcome<_>>()?;
        self.store(Value::List, parts)
    }

    fn join<'a>(&mut self, parts: impl Iterator<Item = &'a str>, between: &str) -> Outcome<Value> {
        let parts = parts
            .map(|part| self.spend_on(between).map(|()| part))
            .collect::<Outcome<Vec<_>>>()?;
        Ok(text(parts.join(between)))
    }

    fn range(&mut self, from: i64, to: i64) -> Outcome<Value> {
        self.spend(usize::try_from(to.saturating_sub(from).max(0)).unwrap_or(usize::MAX))?;
        self.store(Value::List, (from..to).map(Value::Int).collect())
    }

    /// `None` if the language has no such function.
    pub(super) fn function(&mut self, name: &str, arguments: &Arguments) -> Outcome<Option<Value>> {
        Ok(Some(match (name, &arguments.positional[..]) {
            _ if !arguments.keywords.is_empty() => return Ok(None),
            ("len", [value @ Value::Str(_)]) => {
                Value::Int(self.string(value)?.chars().count() as i64)
            }
            ("len", [value]) => Value::Int(self.items(value)?.len() as i64),
            ("str", [value]) => text(self.shown(value)?),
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
                    .collect::<Outcome<Vec<_>>>()?;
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
    ) -> Outcome<Value> {
        Ok(match (receiver, name, &arguments.positional[..]) {
            (Value::Str(template), "format", positional) => {
                self.spend(template.len().saturating_mul(arguments.keywords.len()))?;
                let mut unused = positional.iter();
                self.fill(template, |field| match field.parse::<usize>() {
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
    ) -> Outcome<Value> {
        let this = self.string(receiver)?;
        let arguments = match (name, arguments) {
            ("join", [parts]) => self.items(parts)?,
            ("join", _) => return unsupported(name),
            _ => arguments.to_vec(),
        };
        let arguments = arguments
            .iter()
            .map(|value| self.string(value))
            .collect::<Outcome<Vec<_>>>()?;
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

fn from_start(index: i64, length: usize) -> i64 {
    if index < 0 {
        index + length as i64
    } else {
        index
    }
}

fn unsupported(method: &str) -> Outcome<Value> {
    Err(format!("the method `{method}` is not supported for this value and these arguments").into())
}
