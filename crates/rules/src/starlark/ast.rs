//! The syntax tree of a rules file.

use std::rc::Rc;

use super::{Span, Value};

pub(super) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

pub(super) enum ExprKind {
    /// A string or an integer, or the `None` that stands for an omitted value.
    Constant(Value),
    Name(Rc<str>),
    FormatString(Rc<str>),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    /// Holds a list or a comprehension of `(key, value)` tuples.
    Dict(Box<Expr>),
    Comprehension {
        item: Box<Expr>,
        clauses: Vec<Clause>,
    },
    Not(Box<Expr>),
    Negative(Box<Expr>),
    /// Operators of equal precedence, each with its right operand. They are kept in a list, so that a long sum does
    /// not make a deep tree.
    Binary {
        first: Box<Expr>,
        rest: Vec<(&'static str, Expr)>,
    },
    Conditional {
        condition: Box<Expr>,
        if_true: Box<Expr>,
        if_false: Box<Expr>,
    },
    Index {
        container: Box<Expr>,
        key: Box<Expr>,
    },
    Slice {
        container: Box<Expr>,
        from: Box<Expr>,
        to: Box<Expr>,
    },
    Call {
        name: Rc<str>,
        arguments: Vec<Argument>,
    },
    MethodCall {
        receiver: Box<Expr>,
        name: Rc<str>,
        arguments: Vec<Argument>,
    },
}

pub(super) struct Argument {
    /// `None` for a positional argument.
    pub name: Option<Rc<str>>,
    pub value: Expr,
}

pub(super) struct Parameter {
    pub name: Rc<str>,
    pub default: Option<Expr>,
}

/// A part of a comprehension.
pub(super) enum Clause {
    For(LoopHead),
    If(Expr),
}

/// `for target in items`.
pub(super) struct LoopHead {
    pub target: Expr,
    pub items: Expr,
}

/// An `if` or `elif`.
pub(super) struct Branch {
    pub condition: Expr,
    pub body: Vec<Statement>,
}

pub(super) struct Statement {
    pub kind: StatementKind,
    /// All of a simple statement, or the keyword of one that has a body.
    pub span: Span,
}

pub(super) enum StatementKind {
    Expression(Expr),
    Assign {
        target: Expr,
        value: Expr,
    },
    AddAssign {
        target: Expr,
        value: Expr,
    },
    Def {
        name: Rc<str>,
        parameters: Vec<Parameter>,
        body: Vec<Statement>,
    },
    For {
        head: LoopHead,
        body: Vec<Statement>,
    },
    If {
        branches: Vec<Branch>,
        otherwise: Vec<Statement>,
    },
    Return(Expr),
    Break,
    Continue,
}
