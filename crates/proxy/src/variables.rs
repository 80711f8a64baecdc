//! The environment variables that point clients at the proxy and make them trust its certificates.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use crate::Proxy;
use crate::trust_store::{BUNDLE, BUNDLE_VARIABLES, JAVA_STORE};

/// The variables of npm, yarn and pip are here because they override a proxy in the user's own settings files.
/// `all_proxy` always names the HTTP proxy: Python prefers it to `ALL_PROXY`, and httpx cannot start if it names
/// SOCKS and an optional package is missing.
const PROXY_VARIABLES: [&str; 14] = [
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
const NO_PROXY_VARIABLES: [&str; 3] = ["NO_PROXY", "no_proxy", "npm_config_noproxy"];

impl Proxy {
    /// Edits the command's environment. `files` is the directory in which it will find [`Proxy::files`].
    pub fn set_variables(
        &self,
        variables: &mut BTreeMap<OsString, OsString>,
        port: u16,
        needs_password: bool,
        files: &Path,
    ) {
        let authority = if needs_password {
            format!("ringfence:{}@127.0.0.1:{port}", self.token.password())
        } else {
            format!("127.0.0.1:{port}")
        };
        self.credentials.replace_with_stand_ins(variables);
        // The same names in another case would compete with ours, and may hold the password of the host's own proxy.
        variables.retain(|name, _| {
            !PROXY_VARIABLES
                .iter()
                .chain(&NO_PROXY_VARIABLES)
                .any(|ours| name.eq_ignore_ascii_case(ours))
        });
        set_all(variables, &PROXY_VARIABLES, format!("http://{authority}"));
        if self.filter.socks {
            variables.insert("ALL_PROXY".into(), format!("socks5h://{authority}").into());
        }
        // The command's own servers listen on loopback. Those of the host, where allowed, are reached without a variable.
        set_all(variables, &NO_PROXY_VARIABLES, "localhost,127.0.0.1,::1");
        if self.authority.is_some() {
            set_all(variables, &BUNDLE_VARIABLES, files.join(BUNDLE));
            let java_options = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
            if !java_options.is_empty() {
                java_options.push(" ");
            }
            java_options.push("-Djavax.net.ssl.trustStore=");
            java_options.push(files.join(JAVA_STORE));
        }
    }
}

fn set_all(
    variables: &mut BTreeMap<OsString, OsString>,
    names: &[&str],
    value: impl Into<OsString>,
) {
    let value = value.into();
    for name in names {
        variables.insert(name.into(), value.clone());
    }
}
