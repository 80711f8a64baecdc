//! Parses tokens into a syntax tree. The tree's depth is bounded, so whatever walks it may recurse.

use std::rc::Rc;

use super::ast::{
    Argument, Branch, Clause, Expr, ExprKind, LoopHead, Parameter, Statement, StatementKind,
};
use super::lexer::Token;
use super::{ScriptError, ScriptResult, Span, Value};

const MAX_DEPTH: usize = 64;
/// Binary operators, loosest first. A `not` among them begins `not in`.
const PRECEDENCE_LEVELS: [&[&str]; 5] = [
    &["or"],
    &["and"],
    &["==", "!=", "<", "<=", ">", ">=", "in", "not"],
    &["+", "-"],
    &["%"],
];

#[derive(Default)]
struct Parser {
    tokens: Vec<(Token, Span)>,
    /// The index of the next token.
    at: usize,
    depth: usize,
    in_function: bool,
    in_loop: bool,
}

pub(super) fn parse(tokens: Vec<(Token, Span)>) -> ScriptResult<Vec<Statement>> {
    let mut parser = Parser {
        tokens,
        ..Parser::default()
    };
    parser
        .statements(&Token::End)
        .map_err(|error| error.at(&parser.span(parser.at)))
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

    /// The text from the token at index `first` to the last one that was taken.
    fn span_since(&self, first: usize) -> Span {
        let start = self.span(first).start;
        start..self.span(self.at.saturating_sub(1)).end.max(start)
    }

    fn expr_since(&self, first: usize, kind: ExprKind) -> Expr {
        Expr {
            kind,
            span: self.span_since(first),
        }
    }

    fn take(&mut self, token: &Token) -> bool {
        let found = self.peek(0) == token;
        if found {
            self.at += 1;
        }
        found
    }

    fn consume(&mut self, symbol: &'static str) -> bool {
        self.take(&Token::Symbol(symbol))
    }

    fn expect(&mut self, symbol: &'static str) -> ScriptResult<()> {
        if self.consume(symbol) {
            Ok(())
        } else {
            Err(format!("expected `{symbol}`").into())
        }
    }

    fn name(&mut self) -> ScriptResult<Rc<str>> {
        let Token::Name(name) = self.peek(0).clone() else {
            return Err("expected a name".into());
        };
        self.at += 1;
        Ok(name)
    }

    fn deeper(&mut self) -> ScriptResult<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            Err(format!("nested more than {MAX_DEPTH} deep").into())
        } else {
            Ok(())
        }
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> ScriptResult<T>) -> ScriptResult<T> {
        let depth = self.depth;
        self.deeper()?;
        let parsed = inner(self);
        self.depth = depth;
        parsed
    }

    /// Items with commas between them, up to and including `close`.
    fn separated<T>(
        &mut self,
        close: &'static str,
        item: fn(&mut Self) -> ScriptResult<T>,
    ) -> ScriptResult<Vec<T>> {
        let mut items = Vec::new();
        while !self.consume(close) {
            items.push(item(self)?);
            if !self.consume(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn statements(&mut self, end: &Token) -> ScriptResult<Vec<Statement>> {
        let mut body = Vec::new();
        while !self.take(end) {
            let span = self.span(self.at);
            let kind = if self.consume("def") {
                self.definition()?
            } else if self.consume("for") {
                self.for_statement()?
            } else if self.consume("if") {
                self.if_statement()?
            } else {
                body.extend(self.line()?);
                continue;
            };
            body.push(Statement { kind, span });
        }
        Ok(body)
    }

    fn for_statement(&mut self) -> ScriptResult<StatementKind> {
        let head = self.loop_head()?;
        let was_in_loop = std::mem::replace(&mut self.in_loop, true);
        let body = self.block()?;
        self.in_loop = was_in_loop;
        Ok(StatementKind::For { head, body })
    }

    fn if_statement(&mut self) -> ScriptResult<StatementKind> {
        let mut branches = Vec::new();
        loop {
            let condition = self.expression()?;
            let body = self.block()?;
            branches.push(Branch { condition, body });
            if !self.consume("elif") {
                break;
            }
        }
        let otherwise = if self.consume("else") {
            self.block()?
        } else {
            Vec::new()
        };
        Ok(StatementKind::If {
            branches,
            otherwise,
        })
    }

    fn parameter(&mut self) -> ScriptResult<Parameter> {
        let name = self.name()?;
        let default = if self.consume("=") {
            Some(self.expression()?)
        } else {
            None
        };
        Ok(Parameter { name, default })
    }

    fn definition(&mut self) -> ScriptResult<StatementKind> {
        if self.in_function || self.in_loop {
            return Err("`def` is not supported inside a function or a loop".into());
        }
        let name = self.name()?;
        self.expect("(")?;
        let parameters = self.separated(")", Self::parameter)?;
        self.in_function = true;
        let body = self.block()?;
        self.in_function = false;
        Ok(StatementKind::Def {
            name,
            parameters,
            body,
        })
    }

    fn block(&mut self) -> ScriptResult<Vec<Statement>> {
        self.expect(":")?;
        if !self.take(&Token::Newline) {
            self.line()
        } else if self.take(&Token::Indent) {
            self.nested(|parser| parser.statements(&Token::Dedent))
        } else {
            Err("expected an indented block".into())
        }
    }

    /// Simple statements with semicolons between them. A `pass` leaves no trace.
    fn line(&mut self) -> ScriptResult<Vec<Statement>> {
        let mut body = Vec::new();
        loop {
            if !self.consume("pass") {
                let start = self.at;
                let kind = self.simple_statement()?;
                body.push(Statement {
                    kind,
                    span: self.span_since(start),
                });
            }
            let has_semicolon = self.consume(";");
            if self.take(&Token::Newline) {
                return Ok(body);
            }
            if !has_semicolon {
                return Err("expected the end of the line".into());
            }
        }
    }

    fn simple_statement(&mut self) -> ScriptResult<StatementKind> {
        if self.in_function && self.consume("return") {
            let value = match self.peek(0) {
                Token::Newline | Token::Symbol(";") => self.none(),
                _ => self.tuple(Self::expression)?,
            };
            return Ok(StatementKind::Return(value));
        }
        if self.in_loop && self.consume("break") {
            return Ok(StatementKind::Break);
        }
        if self.in_loop && self.consume("continue") {
            return Ok(StatementKind::Continue);
        }
        let left = self.tuple(Self::expression)?;
        if self.consume("=") {
            let value = self.tuple(Self::expression)?;
            return Ok(StatementKind::Assign {
                target: left,
                value,
            });
        }
        if self.consume("+=") {
            let value = self.expression()?;
            return Ok(StatementKind::AddAssign {
                target: left,
                value,
            });
        }
        Ok(StatementKind::Expression(left))
    }

    /// The `None` that stands for an omitted value.
    fn none(&self) -> Expr {
        self.expr_since(self.at, ExprKind::Constant(Value::None))
    }

    fn loop_head(&mut self) -> ScriptResult<LoopHead> {
        let target = self.tuple(Self::operand)?;
        self.expect("in")?;
        let items = self.binary(0)?;
        Ok(LoopHead { target, items })
    }

    /// One item, or several with commas between them.
    fn tuple(&mut self, item: fn(&mut Self) -> ScriptResult<Expr>) -> ScriptResult<Expr> {
        let start = self.at;
        let first = item(self)?;
        if *self.peek(0) != Token::Symbol(",") {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.consume(",") && *self.peek(0) != Token::Symbol(")") {
            items.push(item(self)?);
        }
        Ok(self.expr_since(start, ExprKind::Tuple(items)))
    }

    fn expression(&mut self) -> ScriptResult<Expr> {
        let start = self.at;
        let value = self.binary(0)?;
        if !self.consume("if") {
            return Ok(value);
        }
        let condition = self.binary(0)?;
        self.expect("else")?;
        let other = self.nested(Self::expression)?;
        let kind = ExprKind::Conditional {
            condition: Box::new(condition),
            if_true: Box::new(value),
            if_false: Box::new(other),
        };
        Ok(self.expr_since(start, kind))
    }

    /// An expression whose operators are of `level` in [`PRECEDENCE_LEVELS`], or bind more tightly.
    fn binary(&mut self, level: usize) -> ScriptResult<Expr> {
        let start = self.at;
        let Some(operators) = PRECEDENCE_LEVELS.get(level) else {
            return self.operand();
        };
        if operators.contains(&"not") && self.consume("not") {
            let inner = self.nested(|parser| parser.binary(level))?;
            return Ok(self.expr_since(start, ExprKind::Not(Box::new(inner))));
        }
        let first = self.binary(level + 1)?;
        let mut rest = Vec::new();
        while let Some(&operator) = operators.iter().find(|operator| self.consume(operator)) {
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
            self.expr_since(
                start,
                ExprKind::Binary {
                    first: Box::new(first),
                    rest,
                },
            )
        })
    }

    /// An atom with any method calls and subscripts after it. Each of those makes the tree one level deeper.
    fn operand(&mut self) -> ScriptResult<Expr> {
        self.nested(|parser| {
            let start = parser.at;
            let mut kind = parser.atom()?;
            loop {
                let value = parser.expr_since(start, kind);
                kind = if parser.consume(".") {
                    let name = parser.name()?;
                    parser.expect("(")?;
                    let arguments = parser.separated(")", Self::argument)?;
                    ExprKind::MethodCall {
                        receiver: Box::new(value),
                        name,
                        arguments,
                    }
                } else if parser.consume("[") {
                    parser.subscript(value)?
                } else {
                    return Ok(value);
                };
                parser.deeper()?;
            }
        })
    }

    fn subscript(&mut self, value: Expr) -> ScriptResult<ExprKind> {
        let from = if *self.peek(0) == Token::Symbol(":") {
            self.none()
        } else {
            self.expression()?
        };
        let kind = if self.consume(":") {
            let to = if *self.peek(0) == Token::Symbol("]") {
                self.none()
            } else {
                self.expression()?
            };
            ExprKind::Slice {
                container: Box::new(value),
                from: Box::new(from),
                to: Box::new(to),
            }
        } else {
            ExprKind::Index {
                container: Box::new(value),
                key: Box::new(from),
            }
        };
        self.expect("]")?;
        Ok(kind)
    }

    fn argument(&mut self) -> ScriptResult<Argument> {
        let mut name = None;
        if *self.peek(1) == Token::Symbol("=") {
            name = Some(self.name()?);
            self.expect("=")?;
        }
        let value = self.expression()?;
        Ok(Argument { name, value })
    }

    fn atom(&mut self) -> ScriptResult<ExprKind> {
        let start = self.at;
        let token = self.peek(0).clone();
        self.at += 1;
        Ok(match token {
            Token::Int(number) => ExprKind::Constant(Value::Int(number)),
            Token::Str(text) => ExprKind::Constant(Value::Str(text)),
            Token::FormatString(text) => ExprKind::FormatString(text),
            Token::Name(name) if self.consume("(") => {
                let arguments = self.separated(")", Self::argument)?;
                ExprKind::Call { name, arguments }
            }
            Token::Name(name) => ExprKind::Name(name),
            Token::Symbol("-") => ExprKind::Negative(Box::new(self.operand()?)),
            Token::Symbol("(") if self.consume(")") => ExprKind::Tuple(Vec::new()),
            Token::Symbol("(") => {
                let inner = self.tuple(Self::expression)?;
                self.expect(")")?;
                inner.kind
            }
            Token::Symbol("[") => self.collection("]", Self::expression)?,
            Token::Symbol("{") => {
                let pairs = self.collection("}", Self::pair)?;
                ExprKind::Dict(Box::new(self.expr_since(start, pairs)))
            }
            Token::Symbol(word @ ("lambda" | "load" | "while")) => {
                return Err(
                    ScriptError::from(format!("`{word}` is not supported")).at(&self.span(start))
                );
            }
            _ => return Err(ScriptError::from("expected a value").at(&self.span(start))),
        })
    }

    fn pair(&mut self) -> ScriptResult<Expr> {
        let start = self.at;
        let key = self.expression()?;
        self.expect(":")?;
        let value = self.expression()?;
        Ok(self.expr_since(start, ExprKind::Tuple(vec![key, value])))
    }

    /// What follows `[` or `{`: a list of items, or a comprehension.
    fn collection(
        &mut self,
        close: &'static str,
        item: fn(&mut Self) -> ScriptResult<Expr>,
    ) -> ScriptResult<ExprKind> {
        if self.consume(close) {
            return Ok(ExprKind::List(Vec::new()));
        }
        let first = item(self)?;
        if self.consume(",") {
            return Ok(ExprKind::List(
                std::iter::once(first)
                    .chain(self.separated(close, item)?)
                    .collect(),
            ));
        }
        if self.consume(close) {
            return Ok(ExprKind::List(vec![first]));
        }
        let mut clauses = Vec::new();
        while !self.consume(close) {
            if self.consume("for") {
                clauses.push(Clause::For(self.loop_head()?));
            } else if !clauses.is_empty() && self.consume("if") {
                clauses.push(Clause::If(self.binary(0)?));
            } else {
                return Err(format!("expected `,` or `{close}`").into());
            }
        }
        Ok(ExprKind::Comprehension {
            item: Box::new(first),
            clauses,
        })
    }
}
