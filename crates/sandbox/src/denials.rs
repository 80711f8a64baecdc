//! Sends each denial to the process that logs it.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfence_base::lock;
use ringfence_policy::denials::{Sample, Sink};

use crate::channel::{Channel, Message};

/// The wait is bounded because the receiver may be stopped, as by Ctrl-Z.
const ACKNOWLEDGEMENT_TIME: Duration = Duration::from_secs(1);

/// A denial that gets an entry in the log is sent with a socket, which the receiver closes once it has written the
/// entry. The refused call returns only then, so no kill can fall between the refusal and the entry.
pub fn send_denials(channel: Arc<Channel>) -> Sink {
    let logged = Mutex::new(Sample::for_log());
    Arc::new(move |denial| {
        let is_new = lock(&logged).add(&denial);
        let message = Message::Denied(denial);
        if is_new && let Ok((ours, theirs)) = Channel::pair() {
            let _ = channel.send(&message, Some(theirs.as_fd()));
            drop(theirs);
            ours.is_ready(ACKNOWLEDGEMENT_TIME);
        } else {
            channel.notify(&message);
        }
    })
}
