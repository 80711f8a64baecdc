//! Runs the tree.

use std::collections::HashMap;
use std::rc::Rc;

use super::parser::{Clause, Expr, Form, Statement};
use super::{Arguments, Fault, Heap, Host, Outcome, Span, Value};

const MAX_DEPTH: usize = 128;

type Scope = HashMap<Rc<str>, Value>;

struct Function<'a> {
    names: Vec<&'a str>,
    defaults: Vec<Option<Value>>,
    body: &'a [Statement],
}

enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

struct Machine<'a> {
    host: &'a mut dyn Host,
    heap: Heap,
    functions: Vec<Rc<Function<'a>>>,
    globals: Scope,
    /// The running function's scope, then one for each comprehension.
    locals: Vec<Scope>,
    depth: usize,
}

pub(super) fn run(program: &[Statement], host: &mut dyn Host) -> Outcome<()> {
    let constants = [
        ("None", Value::None),
        ("True", Value::Bool(true)),
        ("False", Value::Bool(false)),
    ];
    let globals = constants
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect();
    let heap = Heap::default();
    Machine {
        host,
        heap,
        functions: Vec::new(),
        globals,
        locals: Vec::new(),
        depth: 0,
    }
    .block(program)
    .map(drop)
}

fn look_up(locals: &[Scope], globals: &Scope, name: &str) -> Option<Value> {
    locals
        .iter()
        .rev()
        .chain([globals])
        .find_map(|scope| scope.get(name))
        .cloned()
}

impl<'a> Machine<'a> {
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.heap.spend(1)?;
        if self.depth >= MAX_DEPTH {
            return Err(format!("calls and expressions nest more than {MAX_DEPTH} deep").into());
        }
        self.depth += 1;
        let outcome = inner(self);
        self.depth -= 1;
        outcome
    }

    fn block(&mut self, body: &'a [Statement]) -> Outcome<Flow> {
        for statement in body {
            match self.nested(|machine| machine.statement(statement))? {
                Flow::Next => {}
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&mut self, statement: &'a Statement) -> Outcome<Flow> {
        match statement {
            Statement::Evaluate(value) => _ = self.value(value)?,
            Statement::Assign(target, value) => self
                .value(value)
                .and_then(|value| self.assign(target, value))?,
            Statement::Add(target, value) => self
                .add(target, value)
                .map_err(|fault| fault.at(&target.span))?,
            Statement::Define(name, parameters, body) => {
                let defaults = parameters
                    .iter()
                    .map(|(_, value)| value.as_ref().map(|v| self.value(v)).transpose());
                let defaults = defaults.collect::<Outcome<_>>()?;
                let names = parameters.iter().map(|(name, _)| &**name).collect();
                self.globals
                    .insert(name.clone(), Value::Function(self.functions.len()));
                self.functions.push(Rc::new(Function {
                    names,
                    defaults,
                    body,
                }));
            }
            Statement::For(target, items, body) => {
                for item in self.items(items)? {
                    self.assign(target, item)?;
                    match self.block(body)? {
                        Flow::Next | Flow::Continue => {}
                        Flow::Break => break,
                        returned => return Ok(returned),
                    }
                }
            }
            Statement::If(branches, otherwise) => {
                for (condition, body) in branches {
                    if self.holds(condition)? {
                        return self.block(body);
                    }
                }
                return self.block(otherwise);
            }
            Statement::Return(value) => return self.value(value).map(Flow::Return),
            Statement::Break => return Ok(Flow::Break),
            Statement::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn add(&mut self, target: &Expr, value: &Expr) -> Outcome<()> {
        let (old, value) = (self.value(target)?, self.value(value)?);
        if let Value::List(cell) = old {
            let items = self.heap.items(&value)?;
            self.heap.cells[cell].extend(items);
            return Ok(());
        }
        let sum = self.heap.operate("+", &old, &value)?;
        self.assign(target, sum)
    }

    fn assign(&mut self, target: &Expr, value: Value) -> Outcome<()> {
        self.nested(|machine| match &target.form {
            Form::Name(name) => {
                machine
                    .locals
                    .last_mut()
                    .unwrap_or(&mut machine.globals)
                    .insert(name.clone(), value);
                machine.heap.spend_on(name)
            }
            Form::Index(parts) => {
                let (container, key) = (machine.value(&parts[0])?, machine.value(&parts[1])?);
                machine.heap.set(&container, key, value)
            }
            Form::Tuple(targets) | Form::List(targets) => {
                let items = machine.heap.items(&value)?;
                if items.len() != targets.len() {
                    return Err(format!(
                        "expected {} values, found {}",
                        targets.len(),
                        items.len()
                    )
                    .into());
                }
                targets
                    .iter()
                    .zip(items)
                    .try_for_each(|(target, item)| machine.assign(target, item))
            }
            _ => Err("this cannot be assigned to".into()),
        })
        .map_err(|fault| fault.at(&target.span))
    }

    fn holds(&mut self, condition: &Expr) -> Outcome<bool> {
        self.value(condition).map(|value| self.heap.is_true(&value))
    }

    fn items(&mut self, items: &Expr) -> Outcome<Vec<Value>> {
        self.value(items)
            .and_then(|value| self.heap.items(&value))
            .map_err(|fault| fault.at(&items.span))
    }

    fn values(&mut self, items: &[Expr]) -> Outcome<Vec<Value>> {
        items.iter().map(|item| self.value(item)).collect()
    }

    fn value(&mut self, expr: &Expr) -> Outcome<Value> {
        self.nested(|machine| machine.compute(expr))
            .map_err(|fault| fault.at(&expr.span))
    }

    fn compute(&mut self, expr: &Expr) -> Outcome<Value> {
        match &expr.form {
            Form::Constant(value) => Ok(value.clone()),
            Form::Name(name) => self
                .named(name)?
                .ok_or_else(|| format!("`{name}` is not defined").into()),
            Form::Format(text) => self.heap.fill(text, |name| {
                look_up(&self.locals, &self.globals, name.trim())
            }),
            Form::List(items) => self
                .values(items)
                .and_then(|items| self.heap.store(Value::List, items)),
            Form::Tuple(items) => self
                .values(items)
                .and_then(|items| self.heap.store(Value::Tuple, items)),
            Form::Dict(pairs) => self.dict(pairs),
            Form::Comprehension(item, clauses) => {
                let mut items = Vec::new();
                self.locals.push(Scope::new());
                self.comprehend(item, clauses, &mut items)?;
                self.locals.pop();
                self.heap.store(Value::List, items)
            }
            Form::Not(inner) => self.holds(inner).map(|truth| Value::Bool(!truth)),
            Form::Negative(inner) => self
                .value(inner)
                .and_then(|v| self.heap.operate("-", &Value::Int(0), &v)),
            Form::Chain(first, rest) => self.chain(first, rest),
            Form::Choice(parts) => self
                .holds(&parts[0])
                .and_then(|yes| self.value(&parts[if yes { 1 } else { 2 }])),
            Form::Index(parts) => self
                .values(&**parts)
                .and_then(|v| self.heap.get(&v[0], &v[1])),
            Form::Slice(parts) => self
                .values(&**parts)
                .and_then(|v| self.heap.slice(&v[0], &v[1], &v[2])),
            Form::Call(receiver, name, written) => {
                let receiver = receiver
                    .as_ref()
                    .map(|receiver| self.value(receiver))
                    .transpose()?;
                let arguments = self.arguments(written)?;
                match receiver {
                    Some(receiver) => self.heap.method(&receiver, name, &arguments),
                    None => self.call(name, arguments, &expr.span),
                }
            }
        }
    }

    fn named(&mut self, name: &str) -> Outcome<Option<Value>> {
        self.heap
            .spend_on(name)
            .map(|()| look_up(&self.locals, &self.globals, name))
    }

    fn dict(&mut self, pairs: &Expr) -> Outcome<Value> {
        let dict = self.heap.store(Value::Dict, Vec::new())?;
        for pair in self.items(pairs)? {
            if let [key, value] = &self.heap.items(&pair)?[..] {
                self.heap.set(&dict, key.clone(), value.clone())?;
            }
        }
        Ok(dict)
    }

    fn chain(&mut self, first: &Expr, rest: &[(&str, Expr)]) -> Outcome<Value> {
        let mut left = self.value(first)?;
        for (operator, right) in rest {
            left = match *operator {
                "and" | "or" if self.heap.is_true(&left) == (*operator == "or") => break,
                "and" | "or" => self.value(right)?,
                _ => self
                    .value(right)
                    .and_then(|right| self.heap.operate(operator, &left, &right))?,
            };
        }
        Ok(left)
    }

    fn comprehend(&mut self, item: &Expr, clauses: &[Clause], out: &mut Vec<Value>) -> Outcome<()> {
        self.nested(|machine| match clauses {
            [] => machine.value(item).map(|value| out.push(value)),
            [Clause::If(condition), rest @ ..] => {
                if machine.holds(condition)? {
                    machine.comprehend(item, rest, out)
                } else {
                    Ok(())
                }
            }
            [Clause::For(target, items), rest @ ..] => {
                machine.items(items)?.into_iter().try_for_each(|value| {
                    machine.assign(target, value)?;
                    machine.comprehend(item, rest, out)
                })
            }
        })
    }

    fn arguments(&mut self, written: &[(Option<Rc<str>>, Expr)]) -> Outcome<Arguments> {
        let mut arguments = Arguments::default();
        for (name, value) in written {
            match name {
                Some(name) => arguments.keywords.push((name.clone(), self.value(value)?)),
                None if arguments.keywords.is_empty() => {
                    arguments.positional.push(self.value(value)?)
                }
                None => {
                    return Err(
                        Fault::from("a positional argument follows a named one").at(&value.span)
                    );
                }
            }
        }
        Ok(arguments)
    }

    fn call(&mut self, name: &str, arguments: Arguments, span: &Span) -> Outcome<Value> {
        let function = match self.named(name)? {
            Some(Value::Function(index)) => self.functions[index].clone(),
            Some(other) => return other.unexpected("a function"),
            None => {
                return match self.heap.function(name, &arguments)? {
                    Some(value) => Ok(value),
                    None => self
                        .host
                        .call(name, arguments, &mut self.heap, span)
                        .map(|()| Value::None),
                };
            }
        };
        self.heap.spend(
            function
                .names
                .len()
                .saturating_mul(arguments.keywords.len()),
        )?;
        let mut scope = Scope::new();
        let values = arguments.bind(&function.names)?;
        for ((name, default), value) in function.names.iter().zip(&function.defaults).zip(values) {
            self.heap.spend_on(name)?;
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
