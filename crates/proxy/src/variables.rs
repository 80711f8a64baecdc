//! The variables that lead clients to the proxy and make them trust it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use crate::Proxy;
use crate::trust::{BUNDLE, JAVA_STORE, VARIABLES};

/// npm's, yarn's and pip's own override the proxy that the user's files may name. Python prefers
/// `all_proxy` to `ALL_PROXY`, and httpx cannot start if that names SOCKS and an optional package is missing.
const HTTP: [&str; 14] = [
    "HTTP_PROXY",
    "http_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "WS_PROXY",
    "WSS_PROXY",
    "ALL_PROXY",
    "all_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
    "PIP_PROXY",
    "CARGO_HTTP_PROXY",
];
const EXCEPTIONS: [&str; 3] = ["NO_PROXY", "no_proxy", "npm_config_noproxy"];

impl Proxy {
    /// `files` is where the command will find [`Proxy::files`].
    pub fn set_variables(
        &self,
        variables: &mut BTreeMap<OsString, OsString>,
        port: u16,
        is_keyed: bool,
        files: &Path,
    ) {
        let key = if is_keyed {
            format!("ringfence:{}@", self.voucher.password())
        } else {
            String::new()
        };
        self.credentials.disguise(variables);
        // Other spellings would compete with ours, and may hold the password of the host's own proxy.
        variables.retain(|name, _| {
            !HTTP
                .iter()
                .chain(&EXCEPTIONS)
                .any(|ours| name.eq_ignore_ascii_case(ours))
        });
        let mut set = |names: &[&str], value: OsString| {
            variables.extend(names.iter().map(|name| (name.into(), value.clone())))
        };
        set(&HTTP, format!("http://{key}127.0.0.1:{port}").into());
        if self.filter.socks {
            set(
                &["ALL_PROXY"],
                format!("socks5h://{key}127.0.0.1:{port}").into(),
            );
        }
        // The command's own servers are there. The host's, where allowed, need no variable.
        set(&EXCEPTIONS, "localhost,127.0.0.1,::1".into());
        if self.authority.is_some() {
            set(&VARIABLES, files.join(BUNDLE).into());
            let options = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
            options.push(format!(
                "{}-Djavax.net.ssl.trustStore=",
                if options.is_empty() { "" } else { " " }
            ));
            options.push(files.join(JAVA_STORE));
        }
    }
}
