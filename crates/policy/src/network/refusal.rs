//! Why the network filter refused a destination or a request.

use ringfence_base::Origin;

use super::Destination;
use crate::denials::{Denial, Operation, Reason, RefusedBy, Remedy, topic};

/// The kind of check that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalCode {
    NetworkOff,
    Allowlist,
    Denylist,
    LocalAddress,
    InvalidHost,
    NameMismatch,
    Protocol,
    MethodPolicy,
    CredentialPolicy,
}

impl RefusalCode {
    /// The value of the proxy's `x-proxy-error` header, and of `reason` in the body.
    pub fn name(self) -> &'static str {
        match self {
            Self::NetworkOff => "network-off",
            Self::Allowlist => "blocked-by-allowlist",
            Self::Denylist => "blocked-by-denylist",
            Self::LocalAddress => "blocked-by-local-address",
            Self::InvalidHost => "blocked-by-invalid-host",
            Self::NameMismatch => "blocked-by-name-mismatch",
            Self::Protocol => "blocked-by-protocol",
            Self::MethodPolicy => "blocked-by-method-policy",
            Self::CredentialPolicy => "blocked-by-credential-policy",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: RefusalCode,
    pub reason: Reason,
}

impl Refusal {
    pub fn new(
        code: RefusalCode,
        rule: impl Into<String>,
        origin: &Origin,
        why: Option<String>,
    ) -> Box<Self> {
        Box::new(Self {
            code,
            reason: Reason {
                refused_by: RefusedBy::NetworkRule,
                rule: rule.into(),
                origin: origin.to_string(),
                why,
                remedy: None,
            },
        })
    }

    pub fn network_off(origin: &Origin, to: &Destination) -> Box<Self> {
        Self::new(RefusalCode::NetworkOff, "network off", origin, None).lifted_by_allowing(to)
    }

    pub(super) fn lifted_by_allowing(mut self: Box<Self>, host: impl ToString) -> Box<Self> {
        self.reason.remedy = Some(Remedy::AllowHost(host.to_string()));
        self
    }

    /// The denial to record for it. `destination` is escaped already.
    pub fn to_denial(&self, operation: Operation, destination: String) -> Denial {
        Denial::new(operation, destination, self.reason.clone()).with_topic(topic::of_refusal(self))
    }
}
