//! What Ringfence's processes send each other.

use std::path::Path;

use ringfence_broker::Output;
use ringfence_broker::frames::{self, Task};
use ringfence_harness::agents::claude::shell::Wrapper;
use ringfence_policy::grants::AccessGrant;
use ringfence_sandbox::{Channel, Message};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::to_string;

use crate::Check;

/// A message survives being passed on, and a bad one leaves the channel in step.
fn check_round_trip<M: Serialize + DeserializeOwned>(
    (ours, theirs): &(Channel, Channel),
    bytes: &[u8],
) {
    if bytes.is_empty() || rustix::io::write(theirs, bytes).is_err() {
        return;
    }
    if let Ok(received) = ours.receive::<M>() {
        let message = received.unwrap().0;
        theirs.send(&message, None).unwrap();
        assert_eq!(
            to_string(&ours.receive::<M>().unwrap().unwrap().0).unwrap(),
            to_string(&message).unwrap()
        );
    }
    theirs.notify(&Message::Signal(7));
    assert!(matches!(
        ours.receive(),
        Ok(Some((Message::Signal(7), None)))
    ));
}

pub fn channel(_: &Path) -> Check {
    let pair = Channel::pair().unwrap();
    Box::new(move |input| {
        check_round_trip::<Message>(&pair, input);
        check_round_trip::<AccessGrant>(&pair, input);
    })
}

/// Frames are written back as they came, and their text does not depend on where they were cut.
pub fn frames(input: &[u8]) {
    const LIMIT: usize = 1024;
    let (mut rest, mut copy, mut whole) = (input, Vec::new(), Vec::new());
    let (mut output, mut shown) = (Output::default(), String::new());
    while let Ok((tag, bytes)) = frames::read(&mut rest, LIMIT) {
        assert!(bytes.len() <= LIMIT);
        copy.extend(frames::frame(tag, &bytes));
        if let Ok(task) = serde_json::from_slice::<Task>(&bytes) {
            assert!(serde_json::from_str::<Task>(&to_string(&task).unwrap()).is_ok());
        }
        output.push(&bytes);
        shown += &output.take(true);
        whole.extend(bytes);
    }
    assert!(input.starts_with(&copy));
    assert_eq!(shown + &output.take(false), String::from_utf8_lossy(&whole));
}

/// Takes the input for a command that Claude Code wraps, and then for a whole script.
pub fn claude_script(input: &[u8]) {
    let unwrapped = |command: &str, quote: &str| {
        let word = command.replace('\'', quote);
        let script =
            format!("source s && eval '{word}' < /dev/null && pwd -P >| /tmp/claude-1-cwd");
        Wrapper::parse(&script).unwrap().command
    };
    let text = String::from_utf8_lossy(input);
    assert_eq!(unwrapped(&text, r#"'"'"'"#), text);
    assert_eq!(unwrapped(&text, r"'\''"), text);
    if let Some(Wrapper { command, cwd_file }) = Wrapper::parse(&text) {
        let mut left = text.chars();
        assert!(
            command
                .chars()
                .chain(cwd_file.chars())
                .all(|c| left.any(|next| next == c))
        );
        assert_eq!(Wrapper::parse(&format!("{text} && zap")), None);
    }
}
