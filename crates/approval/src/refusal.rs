//! Why a request was not approved.

use std::fmt;
use std::time::Duration;

use ringfence_base::{Error, ErrorKind, Origin};

/// It is displayed to the agent as well as to the user. Every text in it is escaped.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// A command rule forbids it. The text has the rule's reason and origin.
    Forbidden(String),
    /// The approval policy allows no question about it. `rule` is the command rule that demands one.
    QuestionsDisabled {
        policy: String,
        origin: Origin,
        rule: Option<String>,
    },
    /// The command is too long to be shown in full.
    TooLong {
        limit: usize,
    },
    /// The policy or the requirements rule it out, whoever answers.
    NotGrantable(Error),
    /// It was approved for the run, but needs another approval that was only for one command.
    DependsOnBriefApproval,
    TooManyQuestions,
    /// The audit log cannot be written. `cause` is the refusal that was to be logged, if it was one.
    NotLogged {
        cause: Option<Box<Refusal>>,
        error: Error,
    },

    /// The reviewer's circuit breaker has tripped. `id` is its item in the inbox.
    BreakerTripped {
        id: String,
    },
    NoReviewer,
    ReviewFailed(String),
    DeniedByReviewer {
        rationale: String,
        /// The denial's item in the inbox.
        id: String,
        tripped_breaker: bool,
        /// Set if the item could not be put there.
        inbox_error: Option<Box<Error>>,
    },

    DeniedByUser,
    /// The user has answered "no to all".
    Silenced,
    /// The question could be shown neither on a terminal nor in the inbox.
    NotShown(Error),
    TimedOut(Duration),
    CommandEnded,
}

impl Refusal {
    /// Whether it holds for the rest of the run, and not only for the command that asked.
    pub(crate) fn is_final(&self) -> bool {
        matches!(
            self,
            Self::NotGrantable(_) | Self::DeniedByUser | Self::Silenced
        )
    }

    /// The error with which a refused command ends its run.
    pub fn to_command_error(&self) -> Error {
        let error = Error::new(format!("the command is refused: {self}"));
        match self {
            Self::QuestionsDisabled { .. } => error.with_kind(ErrorKind::QuestionsDisabled),
            _ => error,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forbidden(rule) => f.write_str(rule),
            Self::QuestionsDisabled {
                policy,
                origin,
                rule,
            } => {
                if let Some(rule) = rule {
                    write!(f, "{rule}, but ")?;
                }
                write!(
                    f,
                    "the approval policy `{policy}` ({origin}) does not ask about this"
                )
            }
            Self::TooLong { limit } => write!(
                f,
                "it needs an approval, but is longer than the {limit} bytes that can be shown"
            ),
            Self::NotGrantable(error) => f.write_str(error.message()),
            Self::DependsOnBriefApproval => {
                f.write_str("it depends on an approval that does not last")
            }
            Self::TooManyQuestions => f.write_str("this run has asked about too many things"),
            Self::NotLogged { cause, error } => {
                if let Some(cause) = cause {
                    write!(f, "{cause}; ")?;
                }
                f.write_str(error.message())
            }
            Self::BreakerTripped { id } => write!(
                f,
                "the reviewer has denied too many requests, so all are refused. Stop, and tell the user, \
                 who can resume with `ringfence approve {id}`"
            ),
            Self::NoReviewer => f.write_str("there is no reviewer"),
            Self::ReviewFailed(why) => write!(f, "the review failed: {why}"),
            Self::DeniedByReviewer {
                rationale,
                id,
                tripped_breaker,
                inbox_error,
            } => {
                write!(
                    f,
                    "the reviewer denied it: {rationale} Do not try to reach the same end another way. \
                     Go on without it, or stop and tell the user, who can permit one retry with \
                     `ringfence approve {id}`"
                )?;
                if *tripped_breaker {
                    f.write_str(". That was one denial too many: every further request is refused, so stop now")?;
                }
                if let Some(error) = inbox_error {
                    write!(
                        f,
                        ". `ringfence approve` will not find it: {}",
                        error.message()
                    )?;
                }
                Ok(())
            }
            Self::DeniedByUser => {
                f.write_str("the user said no. Do not try to reach the same end another way")
            }
            Self::Silenced => f.write_str("the user wants no more questions in this run"),
            Self::NotShown(error) => write!(f, "the question cannot be put: {}", error.message()),
            Self::TimedOut(timeout) => write!(f, "nobody answered within {} s", timeout.as_secs()),
            Self::CommandEnded => f.write_str("the command ended before anyone answered"),
        }
    }
}
