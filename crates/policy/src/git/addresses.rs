//! The syntax of remotes' names, addresses and refspecs.

use ringfence_base::url::Url;

/// Whether git reaches `address` with one of its standard transports. `helper::address` and
/// `helper://address` would start the program `git-remote-helper`.
pub fn is_plain_address(address: &[u8]) -> bool {
    let address = String::from_utf8_lossy(address);
    let before_host = address.split(['/', '[']).next().unwrap_or_default();
    let scheme = Url::split(&address).map(|url| url.scheme);
    !address.is_empty()
        && !address.starts_with('-')
        && !before_host.contains("::")
        && scheme.is_none_or(|scheme| ["https", "http", "ssh", "git", "file"].contains(&scheme))
}

/// Whether a remote's name cannot be mistaken for a path or a URL. Git looks an argument up as a
/// remote first, so a remote with such a name would redirect the user's fetch or push.
pub fn is_plain_name(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphanumeric)
        && name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
}

/// A full name, with none of the characters that mean something in a refspec.
pub fn is_ref(name: &[u8]) -> bool {
    name.starts_with(b"refs/")
        && !name
            .iter()
            .any(|byte| byte.is_ascii_control() || b" :*^".contains(byte))
}

/// The source and the destination of a fetch refspec.
fn sides(refspec: &[u8]) -> Option<(&str, &str)> {
    let refspec = str::from_utf8(refspec).ok()?;
    let (source, destination) = refspec
        .strip_prefix('+')
        .unwrap_or(refspec)
        .split_once(':')?;
    if destination.contains(':') || destination.contains("..") {
        return None;
    }
    Some((source, destination))
}

/// The remote under whose `refs/remotes/NAME/` a refspec stores, if it keeps each branch under its own name.
pub fn tracked_remote(refspec: &[u8]) -> Option<&[u8]> {
    let (source, destination) = sides(refspec)?;
    let (remote, name) = destination.strip_prefix("refs/remotes/")?.split_once('/')?;
    let keeps_names = match source.strip_prefix("refs/heads/") {
        Some(branch) => branch == name,
        // Such as `refs/pull/*/head:refs/remotes/origin/pr/*`.
        None => {
            let has_dir = |name: &str| {
                name.split_once('/')
                    .is_some_and(|(dir, _)| !dir.contains('*'))
            };
            source.strip_prefix("refs/").is_some_and(has_dir) && has_dir(name)
        }
    };
    if !keeps_names || !is_plain_name(remote.as_bytes()) {
        return None;
    }
    Some(remote.as_bytes())
}

/// Whether `refspec` fetches one tag under its own name, as `git clone --single-branch --branch TAG`
/// sets it up.
pub fn is_one_tag(refspec: &[u8]) -> bool {
    sides(refspec).is_some_and(|(source, destination)| {
        source == destination && source.starts_with("refs/tags/") && is_ref(source.as_bytes())
    })
}

/// The address of a submodule whose `url` may be relative to its superproject's, which is `base`.
pub fn submodule_address(base: &[u8], mut url: &[u8]) -> Vec<u8> {
    if !url.starts_with(b"./") && !url.starts_with(b"../") {
        return url.into();
    }
    let mut base = base.strip_suffix(b"/").unwrap_or(base);
    let mut separator = b'/';
    loop {
        if let Some(rest) = url.strip_prefix(b"./") {
            url = rest;
        } else if let Some(rest) = url.strip_prefix(b"../") {
            url = rest;
            let last = |wanted| base.iter().rposition(|&byte| byte == wanted);
            let Some(at) = last(b'/').or_else(|| last(b':')) else {
                return url.into();
            };
            separator = base[at];
            base = &base[..at];
        } else {
            return [base, &[separator], url.strip_suffix(b"/").unwrap_or(url)].concat();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_submodule_address_starts_at_the_superprojects() {
        for (base, url, expected) in [
            (
                "https://example.com/a/b.git/",
                "../c.git",
                "https://example.com/a/c.git",
            ),
            ("git@example.com:a/b", "../../c/d", "git@example.com:c/d"),
            ("/srv/a", "./b/", "/srv/a/b"),
            ("/srv/a", "https://example.com/c", "https://example.com/c"),
        ] {
            assert_eq!(
                submodule_address(base.as_bytes(), url.as_bytes()),
                expected.as_bytes()
            );
        }
    }
}
