//! Holds a connection to a host that the policy does not list until the user or the reviewer has answered.

use std::sync::Arc;

use ringfence_policy::grants::{AccessGrant, AccessRequest, Resource};
use ringfence_policy::network::{Destination, Refusal};
use tokio::sync::oneshot;

use crate::server::ProxyState;

/// Decides an access request, and blocks for as long as that takes. Its second argument tells it whether the
/// requester is still waiting.
pub type Approver =
    Arc<dyn Fn(&AccessRequest, &dyn Fn() -> bool) -> Option<AccessGrant> + Send + Sync>;

impl ProxyState {
    pub async fn is_approved(&self, to: &Destination, refusal: &Refusal) -> bool {
        let Some(approver) = self.approver.clone() else {
            return false;
        };
        if !self.proxy.filter.is_askable(to) {
            return false;
        }
        let rule = format!("{} ({})", refusal.reason.rule, refusal.reason.origin);
        let request = AccessRequest {
            resource: Resource::host(to),
            detail: format!("connect {to}"),
            rule,
            caveat: None,
            quiet: false,
        };
        let (sender, receiver) = oneshot::channel();
        // An answer may take minutes, and the runtime's few blocking threads are needed for look-ups. If no thread
        // can be started, the sender is dropped, which counts as a refusal.
        let _ = std::thread::Builder::new().spawn(move || {
            let grant = approver(&request, &|| !sender.is_closed());
            sender.send(grant.is_some())
        });
        tokio::select! {
            answer = receiver => answer == Ok(true),
            () = self.command_ended() => false,
        }
    }
}
