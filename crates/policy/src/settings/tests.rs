use std::ffi::OsString;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringfence_base::url::Url;

use super::*;
use crate::builtin::settings::TOOLS;
use crate::network::{Destination, Filter, Token};

/// Neither long nor random, so only its place gives it away. In the samples, `§` stands for it.
const SECRET: &str = "hunter-two";

fn format(name: &str) -> Format {
    let locations = SettingsLocations {
        roots: vec![("/home".into(), "")],
        ..SettingsLocations::default()
    };
    locations
        .format_of(&std::path::Path::new("/home").join(name))
        .expect(name)
}

fn examine(name: &str, text: &str) -> Examined {
    format(name)
        .examine(
            text.replace('§', SECRET).as_bytes(),
            &Environment::default(),
        )
        .expect(text)
}

/// Each file's name, its text, and its copy. `¤` stands for the placeholder.
const SAMPLES: &[(&str, &str, &str)] = &[
    (
        ".npmrc",
        "; old\n#//example.com/:_authToken=§\nregistry = https://me:§@example.com/npm/\n@a:registry=\"https://example.com/a\"\n\
         //example.com/:_authToken=\"§\"\n\"//example.com/b/:_password\" = §\n//example.com/b/:username=me\n_auth=§\n\
         ignore-scripts=true ; §\nalways-auth=true\nauth-type=web\nkey=§\nkeyfile=/etc/a.key\nproxy=me:§@example.com:80\n\
         ca[]=a\nmy_service_pw=§\nsave-exact\n",
        "registry=https://example.com/npm/\n@a:registry=\"https://example.com/a\"\n//example.com/b/:username=me\n\
         ignore-scripts=true\nalways-auth=true\nauth-type=web\nkeyfile=/etc/a.key\nproxy=example.com:80\nca[]=a\nsave-exact\n",
    ),
    (
        ".npmrc",
        "registry=https://me:§#§/§@example.com/\n",
        "registry=https://example.com/\n",
    ),
    (".npmrc", "a=b\n# the old token was §\n", "a=b\n"),
    (
        ".npmrc",
        "a=b\nnexus=AKCp8k8iXxJ5Qw3Lm9ZtR2vB\nAKCp8k8iXxJ5Qw3Lm9ZtR2vB\n",
        "a=b\n",
    ),
    (
        ".yarnrc",
        "# yarn lockfile v1\nregistry \"https://me:§@example.com\"\n\"//example.com/:_authToken\" \"§\"\n--install.frozen-lockfile true\n",
        "registry \"https://example.com\"\n--install.frozen-lockfile true\n",
    ),
    (
        ".yarnrc.yml",
        "enableScripts: false\nnpmScopes:\n  a: {npmAuthToken: §, npmRegistryServer: 'https://example.com'}\n\
         npmRegistries:\n  //example.com:\n    npmAuthIdent: >-\n      me:\n      §\n",
        "---\nenableScripts: false\nnpmScopes:\n  a:\n    npmRegistryServer: \"https://example.com\"\nnpmRegistries:\n  //example.com: {}\n",
    ),
    (
        ".config/pnpm/config.yaml",
        "_auth:\n  https://example.com:\n    '@': {authToken: §}\nminimumReleaseAge: 1440\n",
        "---\n_auth:\n  https://example.com:\n    \"@\": {}\nminimumReleaseAge: 1440\n",
    ),
    (
        ".bunfig.toml",
        "[install]\nregistry = { url = 'https://example.com', token = '''\n§''' } # §\n",
        "[install.registry]\nurl = \"https://example.com\"\n",
    ),
    (
        ".config/pip/pip.conf",
        "[global]\nindex-url: https://§@example.com/simple\nextra-index-url =\n  https://a:§@example.com/a\n# §\n\n\
         \thttps://example.com/b?token=§\nrequire-hashes = true\nproxy = me:§@example.com:80\npassword = a\n  §\n",
        "[global]\nindex-url = https://example.com/simple\nextra-index-url = https://example.com/a\n    https://example.com/b\n\
         require-hashes = true\nproxy = example.com:80\n",
    ),
    (
        ".config/uv/uv.toml",
        "no-build = true\n[[index]]\nurl = 'https://me:§@§@example.com/simple'\ndefault = true\n",
        "no-build = true\n\n[[index]]\ndefault = true\nurl = \"https://example.com/simple\"\n",
    ),
    (
        ".config/pypoetry/auth.toml",
        "[http-basic.a]\nusername = 'me'\npassword = '§'\n[pypi-token]\na = '§'\n",
        "[http-basic.a]\nusername = \"me\"\n\n[pypi-token]\n",
    ),
    (
        ".condarc",
        "channels:\n- https://example.com/t/§-§/a\n- defaults\nproxy_servers: {http: 'http://me:§@example.com'}\nanaconda_token: §\n",
        "---\nchannels:\n  - \"https://example.com/a\"\n  - defaults\nproxy_servers:\n  http: \"http://example.com\"\n",
    ),
    (
        ".m2/settings.xml",
        "<settings><!-- <password>§</password> --><servers><server><id>a</id><password>\n<![CDATA[§]]>&amp;<!-- -->§</password>\
         <configuration><httpHeaders><property><name>X-A</name><value>§</value></property></httpHeaders></configuration>\
         </server></servers><profiles><profile><properties><sonar.login.token>§</sonar.login.token>\
         <a>https://me:§&#64;example.com/?a&amp;b</a></properties></profile></profiles></settings>",
        "<settings><servers><server><id>a</id><password>¤</password>\
         <configuration><httpHeaders><property><name>X-A</name><value>¤</value></property></httpHeaders></configuration>\
         </server></servers><profiles><profile><properties><sonar.login.token>¤</sonar.login.token>\
         <a>https://example.com/?a&amp;b</a></properties></profile></profiles></settings>\n",
    ),
    (
        ".gradle/gradle.properties",
        "org.gradle.jvmargs=-Xmx2g \\\n  -Dhttps.proxyPassword=§\nrepoUser me\nrepoPass : a\\\n §\n! gpr.key=§\n\
         pass\\u0077ord=§\nsigning.keyId=24875D73\nsigningKey=§\n",
        "org.gradle.jvmargs=-Xmx2g\nrepoUser=me\nrepoPass=¤\npass\\u0077ord=¤\nsigning.keyId=24875D73\nsigningKey=¤\n",
    ),
    (
        ".gradle/init.d/a.gradle",
        "url 'https://example.com' // password §\npassword = \"§\"\nx = findProperty('token') ?: '§'\n",
        "url 'https://example.com' \npassword = \"¤\"\nx = findProperty('token') ?: '¤'\n",
    ),
    (
        ".nuget/NuGet/NuGet.Config",
        "<configuration><packageSources><clear /><add key='my-token' value='https://example.com'/></packageSources>\
         <packageSourceCredentials><a><add value=\"§\" key=\"ClearTextPassword\"/></a></packageSourceCredentials>\
         <apikeys><add key=\"https://example.com\" value=\"§\"/></apikeys></configuration>",
        "<configuration><packageSources><clear/><add key=\"my-token\" value=\"https://example.com\"/></packageSources>\
         <packageSourceCredentials><a><add value=\"¤\" key=\"ClearTextPassword\"/></a></packageSourceCredentials>\
         <apikeys><add key=\"https://example.com\" value=\"¤\"/></apikeys></configuration>\n",
    ),
    (
        ".bundle/config",
        "---\nBUNDLE_GEM__EXAMPLE__COM: \"§\"\nBUNDLE_HTTPS://EXAMPLE__COM/A/: \"me:§\"\nBUNDLE_GEM__TEST: \"rspec\"\n\
         BUNDLE_MIRROR__HTTPS://EXAMPLE__ORG/: \"https://me:§@example.com\"\nBUNDLE_WITHOUT: \"a:b\"\n",
        "---\nBUNDLE_GEM__TEST: \"rspec\"\nBUNDLE_MIRROR__HTTPS://EXAMPLE__ORG/: \"https://example.com\"\nBUNDLE_WITHOUT: \"a:b\"\n",
    ),
    (
        ".bundle/config",
        "BUNDLE_JOBS: 2\n# BUNDLE_EXAMPLE__COM: \"me:§\"\n",
        "---\nBUNDLE_JOBS: 2\n",
    ),
    (
        ".gemrc",
        ":sources:\n- https://§@example.com/\n",
        "---\n:sources:\n  - \"https://example.com/\"\n",
    ),
    (
        ".cargo/config.toml",
        "registries.a.token = '§'\nregistries.a.credential-provider = 'cargo:token'\nenv.A_TOKEN = { value = '§' }\n",
        "[env.A_TOKEN]\nvalue = \"¤\"\n\n[registries.a]\ncredential-provider = \"cargo:token\"\ntoken = \"¤\"\n",
    ),
    (
        ".config/go/env",
        "GOPROXY=https://a:§@example.com,https://b:§@example.org|direct\nGOAUTH=netrc\nGOFLAGS=-mod=mod\n",
        "GOPROXY=https://example.com,https://example.org|direct\nGOAUTH=netrc\nGOFLAGS=-mod=mod\n",
    ),
    (
        ".gitconfig",
        "[user]\nname = A \\\"B\\\"\n[url \"https://§@example.com/\"]\ninsteadOf = https://example.com/\n[http]\n\
         extraHeader = X-A: \\\n§\nsslVerify\n[sendemail] smtpPass = §\n[credential]\nhelper = \"!f() { echo password=§; }; f\"\n",
        "[user]\n\tname = \"A \\\"B\\\"\"\n[url \"https://example.com/\"]\n\tinsteadof = \"https://example.com/\"\n[http]\n\tsslverify\n",
    ),
    (".gitconfig", "[url \"https://me:§@example.com/\"]\n", ""),
];

#[test]
fn a_copy_has_the_settings_and_no_secret_however_the_file_was_saved() {
    let encodings = [
        Encoding::Utf8 { has_bom: false },
        Encoding::Utf8 { has_bom: true },
        Encoding::Utf16 {
            is_big_endian: false,
        },
        Encoding::Utf16 {
            is_big_endian: true,
        },
    ];
    for (name, text, expected) in SAMPLES {
        let (text, expected) = (
            text.replace('§', SECRET),
            expected.replace('¤', PLACEHOLDER),
        );
        for text in [text.clone(), text.replace('\n', "\r\n")] {
            for encoding in encodings {
                let copy = format(name)
                    .copy_of(&encoding.encode(&text))
                    .expect(&text)
                    .expect(&text);
                assert_eq!(
                    Encoding::decode(&copy).unwrap().1.replace('\r', ""),
                    expected,
                    "{text}"
                );
                assert_eq!(
                    copy[..2.min(copy.len())],
                    encoding.encode(&expected)[..2.min(copy.len())]
                );
            }
        }
    }
}

#[test]
fn bytes_that_are_not_utf_8_stay_as_they_are() {
    let copy = format(".gitconfig").copy_of(b"[user]\nname = Ren\xe9\npassword = x\n");
    assert_eq!(copy, Ok(Some(b"[user]\n\tname = \"Ren\xe9\"\n".to_vec())));
}

#[test]
fn ordinary_settings_need_no_copy() {
    for (name, text) in [
        (
            ".npmrc",
            "# mine\nregistry=http://example.com:4873/@a\n//example.com/:_authToken=${UNSET}\ninit-author-name=A\n",
        ),
        (".yarnrc.yml", ""),
        (".yarnrc.yml", "# nothing yet\n"),
        (
            ".config/pip/pip.conf",
            "[global]\nkeyring-provider = subprocess\ntrusted-host = example.com:8080\n",
        ),
        (
            ".cargo/config.toml",
            "[alias]\npw = 'build'\n[registry]\nglobal-credential-providers = ['cargo:token']\n",
        ),
        (
            ".m2/settings.xml",
            "<?xml version='1.0'?>\n<settings xmlns='http://example.com/1'><a>${env.A}</a></settings>",
        ),
        (
            ".gitconfig",
            "[user]\nsigningKey = 0A46826A0A46826A0A46826A\n[credential \"https://example.com\"]\nhelper = !gh auth git-credential\n\
             helper = \"!f() { echo password=$TOKEN; }; f\"\nuseHttpPath = true\n[url \"ssh://git@example.com/\"]\n\
             insteadOf = git@example.com:\n[core]\naskPass = a\n[http]\nsslKey = /etc/ssl/a.key\ncookieFile = a\n",
        ),
    ] {
        assert_eq!(examine(name, text).copy, None, "{text}");
    }
}

#[test]
fn an_error_gives_the_cause_and_quotes_nothing() {
    let deep = "- ".repeat(100_000);
    for (name, text, cause) in [
        (".npmrc", "a\0=\0§", "NUL"),
        (".yarnrc", "a b\nc \"§", "line 2"),
        (".config/pip/pip.conf", "[a]\n§", "line 2"),
        (
            ".config/pip/pip.conf",
            "[a]\nb =\nhttps://me:§@example.com",
            "line 3",
        ),
        (".bunfig.toml", "\ntoken = §", "line 2"),
        (".condarc", "a: b\nc: [§", "not valid YAML"),
        (".condarc", "a: &b §\ntoken: *b", "alias"),
        (".condarc", &deep, "nested"),
        (".m2/settings.xml", "<a>\n<b>§</a>", "line 2"),
        (".m2/settings.xml", "<a>§", "ends inside"),
        (
            ".m2/settings.xml",
            "<!DOCTYPE a [<!ENTITY b '§'>]><a/>",
            "document type",
        ),
        (".m2/settings.xml", &"<a>".repeat(100_000), "nested"),
        (".gitconfig", "[a\n§", "git's syntax"),
        (".gradle/init.gradle", "\npassword '§", "line 2"),
    ] {
        let why = format(name)
            .copy_of(text.replace('§', SECRET).as_bytes())
            .expect_err(text);
        assert!(why.contains(cause) && !why.contains(SECRET), "{why}");
    }
}

fn tokens_in(name: &str, text: &str) -> Vec<Token> {
    tokens(format(name).tool.protocol, &examine(name, text).findings)
}

/// The value of the header that a request gets. `request` is a method and a URL.
fn supplied(tokens: &[Token], request: &str) -> Option<String> {
    let (method, url) = request.split_once(' ').unwrap();
    let Url {
        scheme,
        authority,
        tail: target,
    } = Url::split(url).unwrap();
    let (path, query) = target
        .split_once('?')
        .map_or((target, None), |(path, query)| (path, Some(query)));
    let to = Destination::parse(authority, if scheme == "https" { 443 } else { 80 }).unwrap();
    let filter = Filter {
        tokens: tokens.to_vec(),
        ..crate::network::tests::filter(&[], &[])
    };
    let fitting = filter.tokens_for(&to, scheme == "https", (method, path, query));
    fitting
        .first()
        .map(|token| token.header.expose_value().to_owned())
}

#[test]
fn each_tool_s_token_is_for_its_downloads_only() {
    let pair = BASE64_STANDARD.encode(format!("me:{SECRET}"));
    let (basic, bearer) = (format!("Basic {pair}"), format!("Bearer {SECRET}"));
    let npm = [
        "/r/a",
        "/r/@s%2fa",
        "/r/@s/a",
        "/r/a/1.0.0",
        "/r/a/-/a-1.tgz",
        "/r/@s/a/-/@s/a-1.tgz",
    ];
    let not_npm = [
        "/a",
        "/rr/a",
        "/r/-/whoami",
        "/r/-/npm/v1/tokens",
        "/r/-/user/@s%2fa",
        "/r/api/v4/user",
        "/r/_session",
    ];
    let python = [
        "/r/simple/",
        "/r/simple/a/",
        "/r/packages/a-1.whl",
        "/r/packages/a-1.whl.metadata",
    ];
    let not_python = ["/packages/a-1.whl", "/r/api/tokens", "/r/simple/a/b"];
    let server = "<settings><mirrors><mirror><id>b</id><url>https://example.com/b</url></mirror>\
        <mirror><id>a</id><url>https://example.com/r</url></mirror></mirrors><servers><server><id>c</id></server><server><id>a</id>";
    /// A file's name and text, the header that it gives, paths that get that, and paths that do not.
    type Case<'a> = (&'a str, &'a str, &'a str, &'a [&'a str], &'a [&'a str]);
    #[rustfmt::skip]
    let cases: &[Case<'_>] = &[
        (".npmrc", "//example.com/r/:_authToken=§", &bearer, &npm, &not_npm),
        (".npmrc", &format!("registry=https://example.com/r\n_auth={pair}"), &basic, &npm, &not_npm),
        (".npmrc", &format!("//example.com/r:username=me\n//example.com/r:_password={}", BASE64_STANDARD.encode(SECRET)), &basic, &npm, &not_npm),
        (".npmrc", "registry=https://example.com/r/\n//example.com/:_authToken=§", &bearer, &["/r/a", "/x/y/@s%2Fa"], &["/api/v4/user", "/users/@me/keys"]),
        (".yarnrc.yml", "npmRegistries: {//example.com/r: {npmAuthIdent: 'me:§'}}", &basic, &npm, &not_npm),
        (".yarnrc.yml", "npmScopes: {s: {npmAuthToken: §, npmRegistryServer: 'https://example.com/r'}}", &bearer, &["/r/@s%2fa"], &["/r/a", "/r/@t%2fa"]),
        (".config/pnpm/config.yaml", "_auth: {'https://example.com/r': {'@': {authToken: §}}}", &bearer, &npm, &not_npm),
        (".bunfig.toml", "install.registry = { url = 'https://example.com/r', username = 'me', password = '§' }", &basic, &npm, &not_npm),
        (".config/pip/pip.conf", "[global]\nindex-url = https://m%65:§@example.com/r/simple/", &basic, &python, &not_python),
        (".config/pypoetry/auth.toml", "repositories.a.url = 'https://example.com/r/'\nhttp-basic.a = { username = 'me', password = '§' }", &basic, &python, &not_python),
        (".condarc", "channels: ['https://me:§@example.com/r']", &basic, &["/r/noarch/repodata.json.zst", "/r/noarch/a.conda"], &["/r/user.json"]),
        (".m2/settings.xml", &format!("{server}<username>me</username><password>§</password></server></servers></settings>"), &basic, &["/r/a/1/a-1.pom", "/r/a/maven-metadata.xml.sha1"], &["/b/a.jar", "/r/api/security/apiKey"]),
        (".m2/settings.xml", &format!("{server}<configuration><httpHeaders><property><name>X-A</name><value>§</value></property></httpHeaders></configuration></server></servers></settings>"), SECRET, &["/r/a.jar"], &["/b/a.jar"]),
        (".nuget/NuGet/NuGet.Config", "<configuration><packageSources><add key='a b' value='https://example.com/r/index.json'/></packageSources><packageSourceCredentials><a_x0020_b><add key='Username' value='me'/><add key='ClearTextPassword' value='§'/></a_x0020_b></packageSourceCredentials></configuration>", &basic, &["/r/index.json", "/r/download/a/1/a.1.nupkg"], &["/index.json", "/r/user.json"]),
        (".bundle/config", "BUNDLE_EXAMPLE__COM: 'me:§'", &basic, &["/versions", "/r/info/a", "/gems/a-1.gem"], &["/api/v1/api_key"]),
        (".cargo/config.toml", "registries.a = { index = 'sparse+https://example.com/r/index/', token = '§' }", SECRET, &["/r/index/config.json", "/r/index/se/rd/serde", "/r/v1/crates/a/1/download"], &["/r/v1/me/tokens"]),
        (".config/go/env", "GOPROXY=https://me:§@example.com/r,direct", &basic, &["/r/a/@v/list"], &["/r/a"]),
    ];
    for (name, text, header, downloads, others) in cases {
        let tokens = tokens_in(name, text);
        for path in *downloads {
            assert_eq!(
                supplied(&tokens, &format!("GET https://example.com{path}")).as_deref(),
                Some(*header),
                "{text} {path}"
            );
            for request in [
                format!("PUT https://example.com{path}"),
                format!("POST https://example.com{path}"),
                format!("GET https://example.com{path}?_method=DELETE"),
                format!("GET https://example.com/r/..{path}"),
                format!("GET https://example.com:8443{path}"),
                format!("GET http://example.com:443{path}"),
                format!("GET https://sub.example.com{path}"),
            ] {
                assert_eq!(supplied(&tokens, &request), None, "{text} {request}");
            }
        }
        for path in others
            .iter()
            .chain(&["/r/@s%2f..", "/r/@s%2f..%2f..%2fa.tgz"])
        {
            assert_eq!(
                supplied(&tokens, &format!("GET https://example.com{path}")),
                None,
                "{text} {path}"
            );
        }
        assert!(!format!("{tokens:?}").contains(SECRET) && !format!("{tokens:?}").contains(&pair));
    }
}

#[test]
fn git_s_token_fetches_and_does_not_push() {
    for text in [
        "[url \"https://me:§@example.com/r/\"]\ninsteadOf = a:",
        "[http \"https://example.com/r\"]\nextraHeader = Authorization: §",
    ] {
        let tokens = tokens_in(".gitconfig", text);
        for (request, expected) in [
            (
                "GET https://example.com/r/a.git/info/refs?service=git-upload-pack",
                true,
            ),
            ("POST https://example.com/r/a.git/git-upload-pack", true),
            (
                "GET https://example.com/r/a.git/info/refs?service=git-receive-pack",
                false,
            ),
            ("POST https://example.com/r/a.git/git-receive-pack", false),
            ("POST https://example.com/s/a.git/git-upload-pack", false),
        ] {
            assert_eq!(supplied(&tokens, request).is_some(), expected, "{request}");
        }
    }
}

#[test]
fn the_longest_path_wins_and_only_the_file_can_choose_plain_http() {
    let text = "//example.com/:_authToken=outer\n//example.com/r/:_authToken=inner\n//example.org/:_authToken=plain\nregistry=http://example.org";
    let tokens = tokens_in(".npmrc", text);
    for (url, expected) in [
        ("https://example.com/a.tgz", Some("Bearer outer")),
        ("https://example.com/r/a.tgz", Some("Bearer inner")),
        ("http://example.com/a.tgz", None),
        ("http://example.org/a.tgz", Some("Bearer plain")),
    ] {
        assert_eq!(
            supplied(&tokens, &format!("GET {url}")).as_deref(),
            expected,
            "{url}"
        );
    }
}

#[test]
fn a_variable_s_name_stays_unless_the_command_lacks_the_variable() {
    let (withheld, given) = ([("HIDDEN".into(), SECRET.into())], OsString::from("GIVEN"));
    for (value, expands, stays, token) in [
        ("${GIVEN}", true, true, None),
        ("$GIVEN", true, true, None),
        ("${HIDDEN}", true, false, Some(SECRET)),
        ("${HIDDEN}", false, false, None),
        ("$ecret", true, false, Some("$ecret")),
    ] {
        let environment = Environment {
            withheld: &withheld,
            passed: &[&given],
            expands,
            is_proxied: true,
        };
        let text = format!("//example.com/:_authToken={value}");
        let examined = format(".npmrc")
            .examine(text.as_bytes(), &environment)
            .unwrap();
        assert_eq!(examined.copy.is_none(), stays, "{value}");
        let tokens = tokens(format(".npmrc").tool.protocol, &examined.findings);
        assert_eq!(
            supplied(&tokens, "GET https://example.com/a"),
            token.map(|token| format!("Bearer {token}"))
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_damage_to_a_file_causes_a_panic(
        sample in prop::sample::select(SAMPLES),
        tool in prop::sample::select(TOOLS),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[é\"'\\\\\n\r#;=:@/<>&$%{}\\[\\] ]{0,2}"), 1..5),
    ) {
        let mut letters: Vec<char> = sample.1.chars().collect();
        for (index, text) in edits.iter().filter(|_| sample.1.len() > 8) {
            let at = index.index(letters.len());
            letters.splice(at..=at, text.chars());
        }
        let text = String::from_iter(letters);
        for format in [format(sample.0), Format { tool, syntax: tool.files[0].syntax }] {
            if let Ok(examined) = format.examine(text.as_bytes(), &Environment::default()) {
                tokens(format.tool.protocol, &examined.findings);
            }
        }
    }
}
