//! A provider on loopback that follows a script and records what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringfence_reviewer::{Api, Settings};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub const KEY: &str = "made-up-for-tests";

#[derive(Clone)]
pub enum Step {
    Reply {
        status: u16,
        headers: String,
        body: String,
    },
    HangUp,
    Stall,
}

pub fn reply(status: u16, headers: &str, body: impl ToString) -> Step {
    Step::Reply {
        status,
        headers: headers.into(),
        body: body.to_string(),
    }
}

pub fn error(status: u16, headers: &str, message: &str) -> Step {
    reply(status, headers, json!({"error": {"message": message}}))
}

/// A finished reply, with reasoning that must be ignored.
pub fn body(api: Api, text: &str) -> Value {
    let thought = r#"{"outcome": "allow"}"#;
    match api {
        Api::Responses => json!({"status": "completed", "error": null, "output": [
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": thought}]},
            {"type": "message", "content": [{"type": "output_text", "text": text}]},
        ]}),
        Api::Chat => json!({"choices": [
            {"finish_reason": "stop", "message": {"content": text, "refusal": null, "reasoning_content": thought}},
        ]}),
        Api::Messages => json!({"stop_reason": "end_turn", "content": [
            {"type": "thinking", "thinking": thought},
            {"type": "text", "text": text},
        ]}),
    }
}

pub fn says(api: Api, text: &str) -> Step {
    reply(200, "", body(api, text))
}

#[derive(Clone)]
pub struct Request {
    pub head: String,
    pub body: Value,
}

impl Request {
    /// The instructions, then each turn.
    pub fn texts(&self) -> Vec<&str> {
        let turns = ["input", "messages"]
            .into_iter()
            .filter_map(|name| self.body[name].as_array())
            .flatten();
        let instructions = [&self.body["instructions"], &self.body["system"]];
        instructions
            .into_iter()
            .chain(turns.map(|turn| &turn["content"]))
            .filter_map(Value::as_str)
            .collect()
    }
}

pub struct Server {
    api: Api,
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// The last step repeats.
    pub fn start(api: Api, script: &[Step]) -> Self {
        Self::listen(api, script, None)
    }

    /// Also returns the certificate to trust.
    #[expect(deprecated, reason = "the crate's own provider")]
    pub fn start_tls(api: Api, script: &[Step]) -> (Self, Vec<u8>) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let config = config
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .unwrap();
        (
            Self::listen(api, script, Some(config.into())),
            made.cert.der().to_vec(),
        )
    }

    fn listen(api: Api, script: &[Step], tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/v1/", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (script, seen) = (script.to_vec(), requests.clone());
        thread::spawn(move || {
            for (index, stream) in listener.incoming().flatten().enumerate() {
                let step = &script[index.min(script.len() - 1)];
                let _ = match tls
                    .clone()
                    .map(|config| ServerConnection::new(config).unwrap())
                {
                    Some(connection) => serve(StreamOwned::new(connection, stream), step, &seen),
                    None => serve(stream, step, &seen),
                };
            }
        });
        Self { api, url, requests }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            api: self.api,
            base_url: self.url.clone(),
            model: "scripted".into(),
            key: Some(KEY.into()),
            timeout: Duration::from_secs(20),
            policy: None,
            extra_policy: None,
            roots: Vec::new(),
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(
    stream: impl Read + Write,
    step: &Step,
    seen: &Mutex<Vec<Request>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head)? > 2 {}
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    seen.lock().unwrap().push(Request {
        head,
        body: serde_json::from_slice(&body)?,
    });
    match step {
        Step::Reply {
            status,
            headers,
            body,
        } => {
            let head = format!(
                "HTTP/1.1 {status} Scripted\r\nconnection: close\r\ncontent-length: {}",
                body.len()
            );
            let headers: String = headers.lines().map(|line| format!("{line}\r\n")).collect();
            stream
                .get_mut()
                .write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes())
        }
        Step::HangUp => Ok(()),
        Step::Stall => stream.read(&mut [0]).map(drop),
    }
}
