//! Offers to publish a port on which something in the sandbox has begun to listen.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::frames::Task;
use crate::session::Session;

/// How often the ports are listed. A port must be in two lists in a row, so that a test's brief server raises no
/// question.
const INTERVAL: Duration = Duration::from_millis(1500);
/// The kernel gives ports from this one on to servers that want no particular port.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const MAX_OFFERS: usize = 16;
const MAX_CONNECTIONS: usize = 512;

async fn listening_ports(session: &Arc<Session>) -> BTreeSet<u16> {
    let list = session
        .run_internal_task(&Task::Ports)
        .await
        .unwrap_or_default();
    serde_json::from_slice(&list).unwrap_or_default()
}

/// Polls the sandbox's listening ports, and asks about each new one.
pub async fn watch(session: Arc<Session>) {
    let policy = &session.run_context.policy;
    // Without a network namespace of its own, the sandbox's servers are on the host's loopback already.
    if policy.shares_network() {
        return;
    }
    let sandbox = session.shared_sandbox().await;
    if !sandbox.is_ok_and(|sandbox| sandbox.plan().has_namespaces) {
        return;
    }
    let mut known = listening_ports(&session).await;
    known.extend(&policy.published);
    let mut previous = BTreeSet::new();
    let mut offers = 0;
    while offers < MAX_OFFERS {
        tokio::time::sleep(INTERVAL).await;
        let current = listening_ports(&session).await;
        let is_new = |port: &&u16| **port < FIRST_EPHEMERAL_PORT && !known.contains(*port);
        if let Some(&port) = current.intersection(&previous).find(is_new) {
            known.insert(port);
            offers += 1;
            let approvals = session.approvals.clone();
            let answer = tokio::task::spawn_blocking(move || approvals.offer_port(port)).await;
            if answer.unwrap_or(false) {
                tokio::spawn(publish(session.clone(), port));
            }
        }
        previous = current;
    }
}

/// Forwards connections from `port` on the host's loopback to the same port in the sandbox.
async fn publish(session: Arc<Session>, port: u16) {
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Ok(listener) => listener,
        Err(error) => {
            let why = format!("cannot publish port {port}: {error}");
            (session.warn)(&why);
            return session.record("refusal", json!({ "why": why }));
        }
    };
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((mut outside, _)) = listener.accept().await else {
            tokio::time::sleep(crate::job::POLL_INTERVAL).await;
            continue;
        };
        let session = session.clone();
        tokio::spawn(async move {
            let _permit = permit;
            let mut inside = session.dispatch(&Task::Connect(port)).await?;
            outside.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut outside, &mut inside).await
        });
    }
}
