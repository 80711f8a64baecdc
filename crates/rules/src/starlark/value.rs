//! Values, and the count of steps that bounds all work on them.

use std::rc::Rc;

use super::ast::Argument;
use super::{ScriptError, ScriptResult};

const MAX_STEPS: usize = 4_000_000;
const BYTES_PER_STEP: usize = 16;
const MAX_COMPARED_DEPTH: usize = 32;

/// Containers are indices into the heap, so that dropping a deep or cyclic one does not recurse.
#[derive(Clone, PartialEq)]
pub(crate) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Str(Rc<str>),
    List(usize),
    Tuple(usize),
    /// Keys and values alternate.
    Dict(usize),
    Function(usize),
}

impl Value {
    pub(super) fn unexpected<T>(&self, wanted: &str) -> ScriptResult<T> {
        let found = match self {
            Self::None => "None",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Str(_) => "a string",
            Self::List(_) => "a list",
            Self::Tuple(_) => "a tuple",
            Self::Dict(_) => "a dict",
            Self::Function(_) => "a function",
        };
        Err(format!("expected {wanted}, found {found}").into())
    }
}

/// The values of a call's arguments.
#[derive(Default)]
pub(crate) struct Arguments {
    pub(super) positional: Vec<Value>,
    pub(super) keywords: Vec<(Rc<str>, Value)>,
}

impl Arguments {
    /// Adds `value`, which is that of the argument `written`.
    pub(super) fn push(&mut self, written: &Argument, value: Value) -> ScriptResult<()> {
        match &written.name {
            Some(name) => self.keywords.push((name.clone(), value)),
            None if self.keywords.is_empty() => self.positional.push(value),
            None => {
                return Err(
                    ScriptError::from("a positional argument follows a named one")
                        .at(&written.value.span),
                );
            }
        }
        Ok(())
    }

    /// The value for each of the parameters `names`, whether it was given by position or by name.
    pub fn named<const N: usize>(self, names: [&str; N]) -> ScriptResult<[Option<Value>; N]> {
        let mut values = self.bind(&names)?.into_iter();
        Ok(std::array::from_fn(|_| values.next().flatten()))
    }

    pub(super) fn bind(self, names: &[&str]) -> ScriptResult<Vec<Option<Value>>> {
        if self.positional.len() > names.len() {
            return Err("too many arguments".into());
        }
        let mut values: Vec<_> = self.positional.into_iter().map(Some).collect();
        values.resize(names.len(), None);
        for (name, value) in self.keywords {
            let Some(index) = names.iter().position(|known| **known == *name) else {
                return Err(format!(
                    "unknown argument `{name}`; expected `{}`",
                    names.join("`, `")
                )
                .into());
            };
            if values[index].replace(value).is_some() {
                return Err(format!("the argument `{name}` is given twice").into());
            }
        }
        Ok(values)
    }
}

/// Holds the contents of every list, tuple and dict. Nothing is freed until the file has been loaded.
#[derive(Default)]
pub(crate) struct Heap {
    pub(super) cells: Vec<Vec<Value>>,
    steps: usize,
}

impl Heap {
    /// Counts `steps` towards the limit. Whatever takes time or memory must be counted.
    pub fn charge(&mut self, steps: usize) -> ScriptResult<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS {
            return Err(format!("the file takes more than {MAX_STEPS} steps to run").into());
        }
        Ok(())
    }

    pub(super) fn charge_for(&mut self, text: &str) -> ScriptResult<()> {
        self.charge(1 + text.len() / BYTES_PER_STEP)
    }

    /// Makes a new container. `kind` is `Value::List`, `Value::Tuple` or `Value::Dict`.
    pub(super) fn store(
        &mut self,
        kind: fn(usize) -> Value,
        items: Vec<Value>,
    ) -> ScriptResult<Value> {
        self.charge(1 + items.len())?;
        self.cells.push(items);
        Ok(kind(self.cells.len() - 1))
    }

    pub fn string(&mut self, value: &Value) -> ScriptResult<String> {
        let Value::Str(text) = value else {
            return value.unexpected("a string");
        };
        self.charge_for(text)?;
        Ok(text.to_string())
    }

    pub fn list(&mut self, value: &Value) -> ScriptResult<Vec<Value>> {
        if let Value::List(_) = value {
            self.items(value)
        } else {
            value.unexpected("a list")
        }
    }

    pub fn strings(&mut self, value: &Value) -> ScriptResult<Vec<String>> {
        self.list(value)?
            .iter()
            .map(|item| self.string(item))
            .collect()
    }

    /// What a loop over `value` sees.
    pub(super) fn items(&mut self, value: &Value) -> ScriptResult<Vec<Value>> {
        let items = match *value {
            Value::List(cell) | Value::Tuple(cell) => self.cells[cell].clone(),
            Value::Dict(cell) => self.cells[cell].iter().step_by(2).cloned().collect(),
            _ => return value.unexpected("a list, a tuple or a dict"),
        };
        self.charge(items.len())?;
        Ok(items)
    }

    /// What `str(value)` gives.
    pub(super) fn display(&mut self, value: &Value) -> ScriptResult<String> {
        match value {
            Value::None => Ok("None".into()),
            Value::Bool(truth) => Ok(if *truth { "True" } else { "False" }.into()),
            Value::Int(number) => Ok(number.to_string()),
            _ => self.string(value),
        }
    }

    pub(super) fn is_true(&self, value: &Value) -> bool {
        match value {
            Value::None | Value::Bool(false) | Value::Int(0) => false,
            Value::Str(text) => !text.is_empty(),
            Value::List(cell) | Value::Tuple(cell) | Value::Dict(cell) => {
                !self.cells[*cell].is_empty()
            }
            _ => true,
        }
    }

    pub(super) fn equal(
        &mut self,
        left: &Value,
        right: &Value,
        depth: usize,
    ) -> ScriptResult<bool> {
        self.charge(1)?;
        match (left, right) {
            _ if depth > MAX_COMPARED_DEPTH => Err("these values are too deep to compare".into()),
            (Value::Dict(_), Value::Dict(_)) => Err("comparing dicts is not supported".into()),
            (Value::List(_), Value::List(_)) | (Value::Tuple(_), Value::Tuple(_)) => {
                let (left, right) = (self.items(left)?, self.items(right)?);
                let mut same = left.len() == right.len();
                for (left, right) in left.iter().zip(&right) {
                    same = same && self.equal(left, right, depth + 1)?;
                }
                Ok(same)
            }
            (Value::Str(text), _) => {
                self.charge_for(text)?;
                Ok(left == right)
            }
            _ => Ok(left == right),
        }
    }

    pub(super) fn position(
        &mut self,
        container: &Value,
        wanted: &Value,
    ) -> ScriptResult<Option<usize>> {
        for (index, item) in self.items(container)?.iter().enumerate() {
            if self.equal(item, wanted, 0)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}
