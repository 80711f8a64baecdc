//! When to ask, and who answers.

use std::time::Duration;

use ringfence_base::Sourced;

use crate::harness::Harness;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalPolicy {
    Untrusted,
    OnRequest,
    Never,
    /// Indexed by [`Category`]: whether to ask, rather than reject.
    Granular([bool; 5]),
}

/// The switches of the granular policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    /// A question sent to the MCP client.
    Elicitation,
    /// The `request_permission` tool.
    Permission,
    /// A `prompt` rule.
    Rule,
    /// The boundary, and full access.
    Sandbox,
    /// Any question about a command that runs a skill's script.
    Skill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reviewer {
    User,
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Responses,
    Chat,
    Messages,
}

#[derive(Clone, Debug, Default)]
pub struct AutoReview {
    /// Asks through an installed harness and its sign-in, instead of an API.
    pub harness: Option<Harness>,
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub model: Option<String>,
    pub key_variable: Option<String>,
    pub timeout: Option<Duration>,
    pub policy: Option<String>,
    /// Only the requirements set it.
    pub extra_policy: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Approvals {
    pub policy: Sourced<ApprovalPolicy>,
    pub reviewer: Sourced<Reviewer>,
    /// How long a person has to answer.
    pub timeout: Duration,
    pub auto_review: AutoReview,
    /// Set by `--yolo`.
    pub bypassed: bool,
}

impl ApprovalPolicy {
    pub fn may_ask(self, category: Category) -> bool {
        match self {
            Self::Untrusted | Self::OnRequest => true,
            Self::Never => false,
            Self::Granular(switches) => switches[category as usize],
        }
    }

    pub fn asks_anything(self) -> bool {
        self.opens_boundary() || self.may_ask(Category::Rule)
    }

    /// Whether a refusal at the boundary may be overturned while the command waits.
    pub fn opens_boundary(self) -> bool {
        self.may_ask(Category::Sandbox) || self.may_ask(Category::Permission)
    }
}

impl AutoReview {
    /// The variable that holds the API key. The vendor's own key is never sent to another server.
    pub fn key_variable(&self) -> Option<&str> {
        if self.key_variable.is_some() || self.base_url.is_some() {
            return self.key_variable.as_deref();
        }
        Some(match self.api {
            Some(Api::Messages) => "ANTHROPIC_API_KEY",
            _ => "OPENAI_API_KEY",
        })
    }

    pub fn base_url(&self) -> &str {
        self.base_url.as_deref().unwrap_or(match self.api {
            Some(Api::Messages) => "https://api.anthropic.com/v1",
            _ => "https://api.openai.com/v1",
        })
    }
}
