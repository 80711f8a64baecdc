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

/// A port must be there twice in a row, so that a test's brief server raises no question.
const INTERVAL: Duration = Duration::from_millis(1500);
/// The kernel hands out those from here on to servers that want no particular port.
const EPHEMERAL: u16 = 32768;
const MAX_OFFERS: usize = 16;
const MAX_CONNECTIONS: usize = 512;

async fn listening(session: &Arc<Session>) -> BTreeSet<u16> {
    let list = session.errand(&Task::Ports).await.unwrap_or_default();
    serde_json::from_slice(&list).unwrap_or_default()
}

pub async fn watch(session: Arc<Session>) {
    let policy = &session.run_context.policy;
    // Otherwise its servers are on the host's loopback already.
    if policy.shares_network()
        || !session
            .sandbox(false)
            .await
            .is_ok_and(|sandbox| sandbox.plan().has_namespaces)
    {
        return;
    }
    let (mut known, mut last, mut offers) = (listening(&session).await, BTreeSet::new(), 0);
    known.extend(&policy.published);
    while offers < MAX_OFFERS {
        tokio::time::sleep(INTERVAL).await;
        let now = listening(&session).await;
        if let Some(&port) = now
            .intersection(&last)
            .find(|&&port| port < EPHEMERAL && known.insert(port))
        {
            offers += 1;
            let approvals = session.approvals.clone();
            if tokio::task::spawn_blocking(move || approvals.offer_port(port))
                .await
                .unwrap_or(false)
            {
                tokio::spawn(publish(session.clone(), port));
            }
        }
        last = now;
    }
}

async fn publish(session: Arc<Session>, port: u16) {
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Ok(listener) => listener,
        Err(error) => {
            let why = format!("cannot publish port {port}: {error}");
            (session.warn)(&why);
            return session.record("refusal", json!({ "why": why }));
        }
    };
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((mut outside, _)) = listener.accept().await else {
            tokio::time::sleep(crate::job::TICK).await;
            continue;
        };
        let session = session.clone();
        tokio::spawn(async move {
            let (_place, mut inside) = (place, session.dispatch(&Task::Connect(port)).await?);
            outside.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut outside, &mut inside).await
        });
    }
}
