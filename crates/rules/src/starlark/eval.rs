//! The interpreter, which runs the syntax tree of a trusted file.

use std::collections::HashMap;
use std::rc::Rc;

use super::ast::{Argument, Clause, Expr, ExprKind, Parameter, Statement, StatementKind};
use super::{Arguments, Heap, Host, ScriptResult, Span, Value};

const MAX_DEPTH: usize = 128;

type Scope = HashMap<Rc<str>, Value>;

struct Function<'a> {
    names: Vec<&'a str>,
    defaults: Vec<Option<Value>>,
    body: &'a [Statement],
}

/// Where control goes after a statement.
enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

struct Interpreter<'a> {
    host: &'a mut dyn Host,
    heap: Heap,
    functions: Vec<Rc<Function<'a>>>,
    globals: Scope,
    /// The running function's scope, then one for each comprehension.
    locals: Vec<Scope>,
    depth: usize,
}

pub(super) fn run(program: &[Statement], host: &mut dyn Host) -> ScriptResult<()> {
    let constants = [
        ("None", Value::None),
        ("True", Value::Bool(true)),
        ("False", Value::Bool(false)),
    ];
    let globals = constants
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect();
    let mut interpreter = Interpreter {
        host,
        heap: Heap::default(),
        functions: Vec::new(),
        globals,
        locals: Vec::new(),
        depth: 0,
    };
    interpreter.block(program)?;
    Ok(())
}

fn look_up(locals: &[Scope], globals: &Scope, name: &str) -> Option<Value> {
    locals
        .iter()
        .rev()
        .chain([globals])
        .find_map(|scope| scope.get(name))
        .cloned()
}

impl<'a> Interpreter<'a> {
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> ScriptResult<T>) -> ScriptResult<T> {
        self.heap.charge(1)?;
        if self.depth >= MAX_DEPTH {
            return Err(format!("calls and expressions nest more than {MAX_DEPTH} deep").into());
        }
        self.depth += 1;
        let outcome = inner(self);
        self.depth -= 1;
        outcome
    }

    fn block(&mut self, body: &'a [Statement]) -> ScriptResult<Flow> {
        for statement in body {
            match self.nested(|interpreter| interpreter.statement(statement))? {
                Flow::Next => {}
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&mut self, statement: &'a Statement) -> ScriptResult<Flow> {
        match &statement.kind {
            StatementKind::Expression(value) => {
                self.value(value)?;
            }
            StatementKind::Assign { target, value } => {
                let value = self.value(value)?;
                self.assign(target, value)?;
            }
            StatementKind::AddAssign { target, value } => self
                .add_assign(target, value)
                .map_err(|error| error.at(&target.span))?,
            StatementKind::Def {
                name,
                parameters,
                body,
            } => self.define(name, parameters, body)?,
            StatementKind::For { head, body } => {
                for item in self.items(&head.items)? {
                    self.assign(&head.target, item)?;
                    match self.block(body)? {
                        Flow::Next | Flow::Continue => {}
                        Flow::Break => break,
                        returned => return Ok(returned),
                    }
                }
            }
            StatementKind::If {
                branches,
                otherwise,
            } => {
                for branch in branches {
                    if self.is_true(&branch.condition)? {
                        return self.block(&branch.body);
                    }
                }
                return self.block(otherwise);
            }
            StatementKind::Return(value) => return self.value(value).map(Flow::Return),
            StatementKind::Break => return Ok(Flow::Break),
            StatementKind::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn define(
        &mut self,
        name: &Rc<str>,
        parameters: &'a [Parameter],
        body: &'a [Statement],
    ) -> ScriptResult<()> {
        let mut function = Function {
            names: Vec::new(),
            defaults: Vec::new(),
            body,
        };
        for parameter in parameters {
            function.names.push(&parameter.name);
            function.defaults.push(match &parameter.default {
                Some(default) => Some(self.value(default)?),
                None => None,
            });
        }
        self.globals
            .insert(name.clone(), Value::Function(self.functions.len()));
        self.functions.push(Rc::new(function));
        Ok(())
    }

    fn add_assign(&mut self, target: &Expr, value: &Expr) -> ScriptResult<()> {
        let old = self.value(target)?;
        let value = self.value(value)?;
        // A list grows in place, so other names for it see the change.
        if let Value::List(cell) = old {
            let items = self.heap.items(&value)?;
            self.heap.cells[cell].extend(items);
            return Ok(());
        }
        let sum = self.heap.apply_operator("+", &old, &value)?;
        self.assign(target, sum)
    }

    fn assign(&mut self, target: &Expr, value: Value) -> ScriptResult<()> {
        self.nested(|interpreter| interpreter.store(target, value))
            .map_err(|error| error.at(&target.span))
    }

    fn store(&mut self, target: &Expr, value: Value) -> ScriptResult<()> {
        match &target.kind {
            ExprKind::Name(name) => {
                let scope = self.locals.last_mut().unwrap_or(&mut self.globals);
                scope.insert(name.clone(), value);
                self.heap.charge_for(name)
            }
            ExprKind::Index { container, key } => {
                let container = self.value(container)?;
                let key = self.value(key)?;
                self.heap.set(&container, key, value)
            }
            ExprKind::Tuple(targets) | ExprKind::List(targets) => {
                let items = self.heap.items(&value)?;
                if items.len() != targets.len() {
                    return Err(format!(
                        "expected {} values, found {}",
                        targets.len(),
                        items.len()
                    )
                    .into());
                }
                for (target, item) in targets.iter().zip(items) {
                    self.assign(target, item)?;
                }
                Ok(())
            }
            _ => Err("this cannot be assigned to".into()),
        }
    }

    fn is_true(&mut self, condition: &Expr) -> ScriptResult<bool> {
        self.value(condition).map(|value| self.heap.is_true(&value))
    }

    fn items(&mut self, items: &Expr) -> ScriptResult<Vec<Value>> {
        self.value(items)
            .and_then(|value| self.heap.items(&value))
            .map_err(|error| error.at(&items.span))
    }

    fn values(&mut self, items: &[Expr]) -> ScriptResult<Vec<Value>> {
        items.iter().map(|item| self.value(item)).collect()
    }

    fn value(&mut self, expr: &Expr) -> ScriptResult<Value> {
        self.nested(|interpreter| interpreter.compute(expr))
            .map_err(|error| error.at(&expr.span))
    }

    fn compute(&mut self, expr: &Expr) -> ScriptResult<Value> {
        match &expr.kind {
            ExprKind::Constant(value) => Ok(value.clone()),
            ExprKind::Name(name) => self
                .variable(name)?
                .ok_or_else(|| format!("`{name}` is not defined").into()),
            ExprKind::FormatString(text) => self.heap.format_fields(text, |name| {
                look_up(&self.locals, &self.globals, name.trim())
            }),
            ExprKind::List(items) => {
                let items = self.values(items)?;
                self.heap.store(Value::List, items)
            }
            ExprKind::Tuple(items) => {
                let items = self.values(items)?;
                self.heap.store(Value::Tuple, items)
            }
            ExprKind::Dict(pairs) => self.dict(pairs),
            ExprKind::Comprehension { item, clauses } => {
                let mut items = Vec::new();
                self.locals.push(Scope::new());
                self.comprehension(item, clauses, &mut items)?;
                self.locals.pop();
                self.heap.store(Value::List, items)
            }
            ExprKind::Not(inner) => Ok(Value::Bool(!self.is_true(inner)?)),
            ExprKind::Negative(inner) => {
                let value = self.value(inner)?;
                self.heap.apply_operator("-", &Value::Int(0), &value)
            }
            ExprKind::Binary { first, rest } => self.binary(first, rest),
            ExprKind::Conditional {
                condition,
                if_true,
                if_false,
            } => {
                let chosen = if self.is_true(condition)? {
                    if_true
                } else {
                    if_false
                };
                self.value(chosen)
            }
            ExprKind::Index { container, key } => {
                let container = self.value(container)?;
                let key = self.value(key)?;
                self.heap.get(&container, &key)
            }
            ExprKind::Slice {
                container,
                from,
                to,
            } => {
                let container = self.value(container)?;
                let from = self.value(from)?;
                let to = self.value(to)?;
                self.heap.slice(&container, &from, &to)
            }
            ExprKind::Call { name, arguments } => {
                let arguments = self.arguments(arguments)?;
                self.call(name, arguments, &expr.span)
            }
            ExprKind::MethodCall {
                receiver,
                name,
                arguments,
            } => {
                let receiver = self.value(receiver)?;
                let arguments = self.arguments(arguments)?;
                self.heap.method(&receiver, name, &arguments)
            }
        }
    }

    fn variable(&mut self, name: &str) -> ScriptResult<Option<Value>> {
        self.heap.charge_for(name)?;
        Ok(look_up(&self.locals, &self.globals, name))
    }

    fn dict(&mut self, pairs: &Expr) -> ScriptResult<Value> {
        let dict = self.heap.store(Value::Dict, Vec::new())?;
        for pair in self.items(pairs)? {
            if let [key, value] = &self.heap.items(&pair)?[..] {
                self.heap.set(&dict, key.clone(), value.clone())?;
            }
        }
        Ok(dict)
    }

    fn binary(&mut self, first: &Expr, rest: &[(&str, Expr)]) -> ScriptResult<Value> {
        let mut left = self.value(first)?;
        for (operator, right) in rest {
            left = match *operator {
                "and" if !self.heap.is_true(&left) => break,
                "or" if self.heap.is_true(&left) => break,
                "and" | "or" => self.value(right)?,
                _ => {
                    let right = self.value(right)?;
                    self.heap.apply_operator(operator, &left, &right)?
                }
            };
        }
        Ok(left)
    }

    /// Appends to `out` the value of `item` for each combination that `clauses` yield.
    fn comprehension(
        &mut self,
        item: &Expr,
        clauses: &[Clause],
        out: &mut Vec<Value>,
    ) -> ScriptResult<()> {
        self.nested(|interpreter| {
            match clauses {
                [] => out.push(interpreter.value(item)?),
                [Clause::If(condition), rest @ ..] => {
                    if interpreter.is_true(condition)? {
                        interpreter.comprehension(item, rest, out)?;
                    }
                }
                [Clause::For(head), rest @ ..] => {
                    for value in interpreter.items(&head.items)? {
                        interpreter.assign(&head.target, value)?;
                        interpreter.comprehension(item, rest, out)?;
                    }
                }
            }
            Ok(())
        })
    }

    fn arguments(&mut self, written: &[Argument]) -> ScriptResult<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            arguments.push(argument, self.value(&argument.value)?)?;
        }
        Ok(arguments)
    }

    /// The file's own functions come first, then those of the language, then the host's.
    fn call(&mut self, name: &str, arguments: Arguments, span: &Span) -> ScriptResult<Value> {
        match self.variable(name)? {
            Some(Value::Function(index)) => {
                let function = self.functions[index].clone();
                self.call_defined(&function, arguments)
            }
            Some(other) => other.unexpected("a function"),
            None => {
                if let Some(value) = self.heap.function(name, &arguments)? {
                    return Ok(value);
                }
                self.host.call(name, arguments, &mut self.heap, span)?;
                Ok(Value::None)
            }
        }
    }

    fn call_defined(
        &mut self,
        function: &Function<'a>,
        arguments: Arguments,
    ) -> ScriptResult<Value> {
        // Binding compares each keyword with each parameter.
        self.heap.charge(
            function
                .names
                .len()
                .saturating_mul(arguments.keywords.len()),
        )?;
        let mut scope = Scope::new();
        let values = arguments.bind(&function.names)?;
        for ((name, default), value) in function.names.iter().zip(&function.defaults).zip(values) {
            self.heap.charge_for(name)?;
            let value = value.or_else(|| default.clone());
            scope.insert(
                (*name).into(),
                value.ok_or_else(|| format!("the argument `{name}` is missing"))?,
            );
        }
        let outer = std::mem::replace(&mut self.locals, vec![scope]);
        let flow = self.block(function.body)?;
        self.locals = outer;
        Ok(if let Flow::Return(value) = flow {
            value
        } else {
            Value::None
        })
    }
}
