//! Tokens to a tree of bounded depth.

use std::rc::Rc;

use super::lexer::Token;
use super::{Fault, Outcome, Span, Value};

const MAX_DEPTH: usize = 64;
/// Binary operators, loosest first. A `not` among them begins `not in`.
const LEVELS: [&[&str]; 5] = [
    &["or"],
    &["and"],
    &["==", "!=", "<", "<=", ">", ">=", "in", "not"],
    &["+", "-"],
    &["%"],
];

pub(super) struct Expr {
    pub form: Form,
    pub span: Span,
}

pub(super) enum Form {
    Constant(Value),
    Name(Rc<str>),
    Format(Rc<str>),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    /// Holds a list of pairs.
    Dict(Box<Expr>),
    Comprehension(Box<Expr>, Vec<Clause>),
    Not(Box<Expr>),
    Negative(Box<Expr>),
    Chain(Box<Expr>, Vec<(&'static str, Expr)>),
    /// The condition, then the two branches.
    Choice(Box<[Expr; 3]>),
    Index(Box<[Expr; 2]>),
    Slice(Box<[Expr; 3]>),
    /// A method call, if there is a receiver.
    Call(Option<Box<Expr>>, Rc<str>, Vec<(Option<Rc<str>>, Expr)>),
}

pub(super) enum Clause {
    For(Expr, Expr),
    If(Expr),
}

pub(super) enum Statement {
    Evaluate(Expr),
    Assign(Expr, Expr),
    Add(Expr, Expr),
    Define(Rc<str>, Vec<(Rc<str>, Option<Expr>)>, Vec<Statement>),
    For(Expr, Expr, Vec<Statement>),
    If(Vec<(Expr, Vec<Statement>)>, Vec<Statement>),
    Return(Expr),
    Break,
    Continue,
}

#[derive(Default)]
struct Parser {
    tokens: Vec<(Token, Span)>,
    at: usize,
    depth: usize,
    in_function: bool,
    in_loop: bool,
}

pub(super) fn parse(tokens: Vec<(Token, Span)>) -> Outcome<Vec<Statement>> {
    let mut parser = Parser {
        tokens,
        ..Parser::default()
    };
    parser
        .statements(&Token::End)
        .map_err(|fault| fault.at(&parser.span(parser.at)))
}

impl Parser {
    fn peek(&self, ahead: usize) -> &Token {
        self.tokens
            .get(self.at + ahead)
            .map_or(&Token::End, |(token, _)| token)
    }

    fn span(&self, index: usize) -> Span {
        self.tokens
            .get(index)
            .map_or(0..0, |(_, span)| span.clone())
    }

    fn since(&self, first: usize, form: Form) -> Expr {
        let start = self.span(first).start;
        Expr {
            form,
            span: start..self.span(self.at.saturating_sub(1)).end.max(start),
        }
    }

    fn take(&mut self, token: &Token) -> bool {
        let found = self.peek(0) == token;
        self.at += usize::from(found);
        found
    }

    fn eat(&mut self, mark: &'static str) -> bool {
        self.take(&Token::Mark(mark))
    }

    fn expect(&mut self, mark: &'static str) -> Outcome<()> {
        if self.eat(mark) {
            Ok(())
        } else {
            Err(format!("expected `{mark}`").into())
        }
    }

    fn name(&mut self) -> Outcome<Rc<str>> {
        let Token::Name(name) = self.peek(0).clone() else {
            return Err("expected a name".into());
        };
        self.at += 1;
        Ok(name)
    }

    fn deeper(&mut self) -> Outcome<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            Err(format!("nested more than {MAX_DEPTH} deep").into())
        } else {
            Ok(())
        }
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let depth = self.depth;
        self.deeper()?;
        let parsed = inner(self);
        self.depth = depth;
        parsed
    }

    fn separated<T>(
        &mut self,
        close: &'static str,
        item: fn(&mut Self) -> Outcome<T>,
    ) -> Outcome<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn statements(&mut self, end: &Token) -> Outcome<Vec<Statement>> {
        let mut body = Vec::new();
        while !self.take(end) {
            if self.eat("def") {
                body.push(self.definition()?);
            } else if self.eat("for") {
                let (target, items) = self.loop_head()?;
                let outer = std::mem::replace(&mut self.in_loop, true);
                body.push(Statement::For(target, items, self.block()?));
                self.in_loop = outer;
            } else if self.eat("if") {
                let mut branches = vec![(self.expression()?, self.block()?)];
                while self.eat("elif") {
                    branches.push((self.expression()?, self.block()?));
                }
                body.push(Statement::If(
                    branches,
                    if self.eat("else") {
                        self.block()?
                    } else {
                        Vec::new()
                    },
                ));
            } else {
                body.extend(self.line()?);
            }
        }
        Ok(body)
    }

    fn definition(&mut self) -> Outcome<Statement> {
        if self.in_function || self.in_loop {
            return Err("`def` is not supported inside a function or a loop".into());
        }
        let name = self.name()?;
        self.expect("(")?;
        let parameters = self.separated(")", |p| {
            Ok((p.name()?, p.eat("=").then(|| p.expression()).transpose()?))
        })?;
        self.in_function = true;
        let body = self.block()?;
        self.in_function = false;
        Ok(Statement::Define(name, parameters, body))
    }

    fn block(&mut self) -> Outcome<Vec<Statement>> {
        self.expect(":")?;
        if !self.take(&Token::Newline) {
            self.line()
        } else if self.take(&Token::Indent) {
            self.nested(|parser| parser.statements(&Token::Dedent))
        } else {
            Err("expected an indented block".into())
        }
    }

    fn line(&mut self) -> Outcome<Vec<Statement>> {
        let mut body = Vec::new();
        loop {
            if self.in_function && self.eat("return") {
                let bare = matches!(self.peek(0), Token::Newline | Token::Mark(";"));
                body.push(Statement::Return(if bare {
                    self.none()
                } else {
                    self.tuple(Self::expression)?
                }));
            } else if self.in_loop && self.eat("break") {
                body.push(Statement::Break);
            } else if self.in_loop && self.eat("continue") {
                body.push(Statement::Continue);
            } else if !self.eat("pass") {
                let left = self.tuple(Self::expression)?;
                body.push(if self.eat("=") {
                    Statement::Assign(left, self.tuple(Self::expression)?)
                } else if self.eat("+=") {
                    Statement::Add(left, self.expression()?)
                } else {
                    Statement::Evaluate(left)
                });
            }
            let more = self.eat(";");
            if self.take(&Token::Newline) {
                return Ok(body);
            } else if !more {
                return Err("expected the end of the line".into());
            }
        }
    }

    fn none(&self) -> Expr {
        self.since(self.at, Form::Constant(Value::None))
    }

    fn loop_head(&mut self) -> Outcome<(Expr, Expr)> {
        let target = self.tuple(Self::operand)?;
        self.expect("in")?;
        Ok((target, self.binary(0)?))
    }

    /// One item, or several with commas between them.
    fn tuple(&mut self, item: fn(&mut Self) -> Outcome<Expr>) -> Outcome<Expr> {
        let start = self.at;
        let first = item(self)?;
        if *self.peek(0) != Token::Mark(",") {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",") && *self.peek(0) != Token::Mark(")") {
            items.push(item(self)?);
        }
        Ok(self.since(start, Form::Tuple(items)))
    }

    fn expression(&mut self) -> Outcome<Expr> {
        let start = self.at;
        let value = self.binary(0)?;
        if !self.eat("if") {
            return Ok(value);
        }
        let condition = self.binary(0)?;
        self.expect("else")?;
        let other = self.nested(Self::expression)?;
        Ok(self.since(start, Form::Choice(Box::new([condition, value, other]))))
    }

    fn binary(&mut self, level: usize) -> Outcome<Expr> {
        let start = self.at;
        let Some(operators) = LEVELS.get(level) else {
            return self.operand();
        };
        if operators.contains(&"not") && self.eat("not") {
            let inner = self.nested(|parser| parser.binary(level))?;
            return Ok(self.since(start, Form::Not(Box::new(inner))));
        }
        let first = self.binary(level + 1)?;
        let mut rest = Vec::new();
        while let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) {
            if operators.contains(&"==") && !rest.is_empty() {
                return Err("comparisons cannot be chained".into());
            } else if operator == "not" {
                self.expect("in")?;
            }
            rest.push((operator, self.binary(level + 1)?));
        }
        Ok(if rest.is_empty() {
            first
        } else {
            self.since(start, Form::Chain(Box::new(first), rest))
        })
    }

    fn operand(&mut self) -> Outcome<Expr> {
        self.nested(|parser| {
            let start = parser.at;
            let mut form = parser.atom()?;
            loop {
                let value = parser.since(start, form);
                form = if parser.eat(".") {
                    let method = parser.name()?;
                    parser.expect("(")?;
                    Form::Call(
                        Some(Box::new(value)),
                        method,
                        parser.separated(")", Self::argument)?,
                    )
                } else if parser.eat("[") {
                    parser.subscript(value)?
                } else {
                    return Ok(value);
                };
                parser.deeper()?;
            }
        })
    }

    fn subscript(&mut self, value: Expr) -> Outcome<Form> {
        let from = if *self.peek(0) == Token::Mark(":") {
            self.none()
        } else {
            self.expression()?
        };
        let form = if self.eat(":") {
            let to = if *self.peek(0) == Token::Mark("]") {
                self.none()
            } else {
                self.expression()?
            };
            Form::Slice(Box::new([value, from, to]))
        } else {
            Form::Index(Box::new([value, from]))
        };
        self.expect("]").map(|()| form)
    }

    fn argument(&mut self) -> Outcome<(Option<Rc<str>>, Expr)> {
        let name = (*self.peek(1) == Token::Mark("="))
            .then(|| self.name())
            .transpose()?;
        self.at += usize::from(name.is_some());
        Ok((name, self.expression()?))
    }

    fn atom(&mut self) -> Outcome<Form> {
        let (start, token) = (self.at, self.peek(0).clone());
        self.at += 1;
        Ok(match token {
            Token::Int(number) => Form::Constant(Value::Int(number)),
            Token::Str(text) => Form::Constant(Value::Str(text)),
            Token::Format(text) => Form::Format(text),
            Token::Name(name) if self.eat("(") => {
                Form::Call(None, name, self.separated(")", Self::argument)?)
            }
            Token::Name(name) => Form::Name(name),
            Token::Mark("-") => Form::Negative(Box::new(self.operand()?)),
            Token::Mark("(") if self.eat(")") => Form::Tuple(Vec::new()),
            Token::Mark("(") => {
                let inner = self.tuple(Self::expression)?;
                self.expect(")")?;
                inner.form
            }
            Token::Mark("[") => self.collection("]", Self::expression)?,
            Token::Mark("{") => {
                let pairs = self.collection("}", Self::pair)?;
                Form::Dict(Box::new(self.since(start, pairs)))
            }
            Token::Mark(word @ ("lambda" | "load" | "while")) => {
                return Err(Fault::from(format!("`{word}` is not supported")).at(&self.span(start)));
            }
            _ => return Err(Fault::from("expected a value").at(&self.span(start))),
        })
    }

    fn pair(&mut self) -> Outcome<Expr> {
        let (start, key) = (self.at, self.expression()?);
        self.expect(":")?;
        let value = self.expression()?;
        Ok(self.since(start, Form::Tuple(vec![key, value])))
    }

    fn collection(
        &mut self,
        close: &'static str,
        item: fn(&mut Self) -> Outcome<Expr>,
    ) -> Outcome<Form> {
        if self.eat(close) {
            return Ok(Form::List(Vec::new()));
        }
        let first = item(self)?;
        if self.eat(",") {
            return Ok(Form::List(
                std::iter::once(first)
                    .chain(self.separated(close, item)?)
                    .collect(),
            ));
        }
        let mut clauses = Vec::new();
        while !self.eat(close) {
            if self.eat("for") {
                let (target, items) = self.loop_head()?;
                clauses.push(Clause::For(target, items));
            } else if !clauses.is_empty() && self.eat("if") {
                clauses.push(Clause::If(self.binary(0)?));
            } else {
                return Err(format!("expected `,` or `{close}`").into());
            }
        }
        Ok(Form::Comprehension(Box::new(first), clauses))
    }
}
