//! Holds a connection to a host that is not listed until someone has been asked about it.

use std::sync::Arc;

use ringfence_policy::grants::{AccessGrant, AccessRequest, Resource};
use ringfence_policy::network::{Destination, Refusal};
use tokio::sync::oneshot;

use crate::server::Shared;

/// Answers a need, however long that takes. Its second argument says whether anything still waits.
pub type Approver =
    Arc<dyn Fn(&AccessRequest, &dyn Fn() -> bool) -> Option<AccessGrant> + Send + Sync>;

impl Shared {
    pub async fn is_approved(&self, to: &Destination, refusal: &Refusal) -> bool {
        let Some(approver) = self
            .approver
            .clone()
            .filter(|_| self.proxy.filter.is_askable(to))
        else {
            return false;
        };
        let rule = format!("{} ({})", refusal.reason.rule, refusal.reason.origin);
        let need = AccessRequest {
            resource: Resource::host(to),
            detail: format!("connect {to}"),
            rule,
            caveat: None,
            quiet: false,
        };
        let (answer, answered) = oneshot::channel();
        // Not one of the runtime's threads, which look-ups need meanwhile.
        let _ = std::thread::Builder::new().spawn(move || {
            let passage = approver(&need, &|| !answer.is_closed());
            answer.send(passage.is_some())
        });
        tokio::select! {
            answer = answered => answer == Ok(true),
            () = self.ended() => false,
        }
    }
}
