//! Reads a file that is not trusted, without the interpreter.
//!
//! Such a file may hold only top-level calls of the host's functions, whose arguments are strings, numbers, lists
//! and tuples written out in full. The work is therefore proportional to the file's size, and what the user reads
//! in the file is exactly what it says.

use super::ast::{Argument, Expr, ExprKind, Statement, StatementKind};
use super::{Arguments, Heap, Host, ScriptError, ScriptResult, Span, Value};

/// The calls of a file that has nothing else in it.
pub(crate) struct LiteralCalls<'a>(Vec<Call<'a>>);

struct Call<'a> {
    name: &'a str,
    arguments: Vec<(&'a Argument, Literal<'a>)>,
    span: &'a Span,
}

/// The parser has bounded its depth.
enum Literal<'a> {
    Constant(&'a Value),
    List(Vec<Self>),
    Tuple(Vec<Self>),
}

impl<'a> LiteralCalls<'a> {
    pub(super) fn of(program: &'a [Statement], functions: &[&str]) -> ScriptResult<Self> {
        let mut calls = Vec::new();
        for statement in program {
            calls.push(Call::of(statement, functions)?);
        }
        Ok(Self(calls))
    }

    /// Hands each call to `host`.
    pub fn apply(&self, host: &mut dyn Host) -> ScriptResult<()> {
        let mut heap = Heap::default();
        for call in &self.0 {
            call.apply(host, &mut heap)
                .map_err(|error| error.at(call.span))?;
        }
        Ok(())
    }
}

impl<'a> Call<'a> {
    fn of(statement: &'a Statement, functions: &[&str]) -> ScriptResult<Self> {
        let StatementKind::Expression(Expr {
            kind: ExprKind::Call { name, arguments },
            span,
        }) = &statement.kind
        else {
            return Err(not_allowed(
                "this is not a call of a rule function",
                &statement.span,
            ));
        };
        if !functions.contains(&&**name) {
            return Err(not_allowed(
                &format!("`{name}` is not a rule function"),
                span,
            ));
        }
        let mut literals = Vec::new();
        for argument in arguments {
            literals.push((argument, Literal::of(&argument.value)?));
        }
        Ok(Self {
            name,
            arguments: literals,
            span,
        })
    }

    fn apply(&self, host: &mut dyn Host, heap: &mut Heap) -> ScriptResult<()> {
        let mut arguments = Arguments::default();
        for (argument, literal) in &self.arguments {
            arguments.push(argument, literal.to_value(heap)?)?;
        }
        host.call(self.name, arguments, heap, self.span)
    }
}

impl<'a> Literal<'a> {
    fn of(expr: &'a Expr) -> ScriptResult<Self> {
        let of_each = |items: &'a [Expr]| items.iter().map(Self::of).collect::<ScriptResult<_>>();
        match &expr.kind {
            ExprKind::Constant(value) => Ok(Self::Constant(value)),
            ExprKind::List(items) => Ok(Self::List(of_each(items)?)),
            ExprKind::Tuple(items) => Ok(Self::Tuple(of_each(items)?)),
            _ => Err(not_allowed(
                "this is not a literal string or list",
                &expr.span,
            )),
        }
    }

    fn to_value(&self, heap: &mut Heap) -> ScriptResult<Value> {
        let (container, items): (fn(usize) -> Value, _) = match self {
            Self::Constant(value) => return Ok((*value).clone()),
            Self::List(items) => (Value::List, items),
            Self::Tuple(items) => (Value::Tuple, items),
        };
        let mut values = Vec::new();
        for item in items {
            values.push(item.to_value(heap)?);
        }
        heap.store(container, values)
    }
}

fn not_allowed(problem: &str, span: &Span) -> ScriptError {
    ScriptError::from(format!(
        "a rules file that is not trusted may hold only literal calls: {problem}"
    ))
    .at(span)
}
