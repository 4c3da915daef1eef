//! The user's settings for package mirrors, without their credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use reqwest::Url;

use crate::environment::Environment;
use crate::protocol::team::sandbox::HostPattern;
use crate::protocol::text;

const VARIABLES: &[&str] = &[
    "BUN_CONFIG_REGISTRY",
    "COREPACK_NPM_REGISTRY",
    "GONOPROXY",
    "GONOSUMDB",
    "GOPRIVATE",
    "GOPROXY",
    "GOSUMDB",
    "NPM_CONFIG_REGISTRY",
    "PIP_EXTRA_INDEX_URL",
    "PIP_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "PNPM_CONFIG_REGISTRY",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_NATIVE_TLS",
    "YARN_NPM_REGISTRY_SERVER",
    "YARN_REGISTRY",
];

/// The variables through which a program finds its proxy. Each is also spelled in lower case.
pub(super) const PROXY_VARIABLES: [&str; 4] =
    ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Each file by its path in a home folder, with the variable that names it if it is elsewhere.
const FILES: &[(&str, &str)] = &[
    (".cargo/config.toml", ""),
    (".config/go/env", "GOENV"),
    (".config/pip/pip.conf", "PIP_CONFIG_FILE"),
    (".config/pnpm/rc", ""),
    (".config/uv/uv.toml", "UV_CONFIG_FILE"),
    (".m2/settings.xml", ""),
    (".npmrc", "NPM_CONFIG_USERCONFIG"),
    (".pip/pip.conf", ""),
    (".yarnrc", ""),
    (".yarnrc.yml", ""),
];

/// The keys that say where packages come from. No other key is passed on, since it may be a secret.
const KEYS: &[&str] = &[
    "default",
    "extra-index-url",
    "gonoproxy",
    "gonosumdb",
    "goprivate",
    "goproxy",
    "gosumdb",
    "index",
    "index-url",
    "name",
    "native-tls",
    "nodedir",
    "npmregistryserver",
    "omit-lockfile-registry-resolved",
    "protocol",
    "registry",
    "replace-with",
    "strict-ssl",
    "trusted-host",
    "update-notifier",
    "url",
];

/// The keys that name a file of certificates, which a command must then be able to read.
const CERTIFICATE_KEYS: [&str; 3] = ["cafile", "cainfo", "cert"];

const SECRET_WORDS: [&str; 6] = ["auth", "credential", "key", "password", "secret", "token"];

#[derive(Default)]
pub(super) struct Mirrors {
    pub variables: BTreeMap<String, String>,
    /// By their path in a home folder.
    pub files: BTreeMap<PathBuf, String>,
    pub certificates: Vec<PathBuf>,
    /// The user's own files that have no credentials. Some tools read them from a folder above the
    /// worktree, and fail if one is in sight but closed.
    pub harmless_files: Vec<PathBuf>,
}

fn is_mirror_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    VARIABLES.contains(&name.as_str())
        || (name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"))
}

/// Takes the user's name and password out of each address.
fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece
            .find(['/', ' ', '\n', '"', '\''])
            .unwrap_or(piece.len());
        let start = piece[..end].rfind('@').map_or(0, |at| at + 1);
        result += "://";
        result += &piece[start..];
    }
    result
}

/// The key and the value of a line, as npm, pip, Yarn, Go and TOML write one.
fn setting(line: &str) -> (String, &str) {
    let (key, value) = line.split_once(['=', ' ']).unwrap_or((line, ""));
    let key = key.trim_end_matches(':').trim_matches('"');
    // npm's `@scope:registry`, and TOML's `source.mirror.registry`.
    let key = key.rsplit([':', '.']).next().unwrap_or(key);
    (
        key.to_ascii_lowercase().replace('_', "-"),
        value.trim_matches([' ', '=', '"', '\'']),
    )
}

fn is_address(line: &str) -> bool {
    let line = line.trim_start_matches(['"', '\'']);
    line.starts_with("https://") || line.starts_with("http://")
}

impl Mirrors {
    pub fn of(env: &Environment, user_home: &Path) -> Self {
        let mut mirrors = Self::default();
        for (name, value) in env.texts().filter(|(name, _)| is_mirror_variable(name)) {
            mirrors.variables.insert(name.into(), without_logins(value));
        }
        for (name, variable) in FILES {
            let path = env
                .path(variable)
                .unwrap_or_else(|| usual_path(env, user_home, name));
            let Ok(bytes) = std::fs::read(&path) else {
                continue;
            };
            let Ok(whole) = text::decode(&bytes) else {
                continue;
            };
            let kept = if name.ends_with(".xml") {
                maven_mirrors(&whole)
            } else {
                mirrors.mirror_lines(&whole, name.ends_with(".yml"))
            };
            if !kept.is_empty() {
                mirrors.files.insert(name.into(), without_logins(&kept));
            }
            let lower = whole.to_ascii_lowercase();
            if without_logins(&lower) == lower && !SECRET_WORDS.iter().any(|it| lower.contains(it))
            {
                mirrors.harmless_files.push(path);
            }
        }
        mirrors
    }

    fn mirror_lines(&mut self, whole: &str, is_nested: bool) -> String {
        let mut kept = String::new();
        let mut header = None;
        let mut is_in_kept_value = false;
        for line in whole
            .split(['\r', '\n'])
            .filter(|line| !line.trim().is_empty())
        {
            let trimmed = line.trim();
            if trimmed.starts_with('[') {
                header = Some(line);
                is_in_kept_value = false;
                continue;
            }
            // A list of addresses may go on over several lines.
            if !is_address(trimmed) && trimmed != "]" {
                let (key, value) = setting(trimmed);
                let is_certificate =
                    CERTIFICATE_KEYS.contains(&key.as_str()) && value.starts_with('/');
                let is_inner = is_nested && line.starts_with(' ');
                is_in_kept_value = (KEYS.contains(&key.as_str()) || is_certificate) && !is_inner;
                if is_certificate {
                    self.certificates.push(value.into());
                }
            }
            if is_in_kept_value {
                kept.extend(
                    header
                        .take()
                        .into_iter()
                        .chain([line])
                        .map(|it| format!("{it}\n")),
                );
            }
        }
        kept
    }

    /// The servers on loopback that these settings, or the texts in `more`, name.
    pub fn local_hosts(&self, more: &[String]) -> BTreeSet<HostPattern> {
        let texts = self
            .variables
            .values()
            .chain(self.files.values())
            .chain(more);
        let words = texts
            .flat_map(|text| text.split(|c: char| c.is_whitespace() || "\"'<>=,|;)".contains(c)));
        let host_of = |word: &str| {
            let url = Url::parse(word.trim_start_matches("sparse+")).ok()?;
            format!("{}:{}", url.host_str()?, url.port_or_known_default()?)
                .parse::<HostPattern>()
                .ok()
        };
        words
            .filter_map(host_of)
            .filter(|host| host.local_port().is_some())
            .collect()
    }
}

fn usual_path(env: &Environment, user_home: &Path, name: &str) -> PathBuf {
    for (folder, variable) in [(".cargo/", "CARGO_HOME"), (".config/", "XDG_CONFIG_HOME")] {
        if let Some(rest) = name.strip_prefix(folder)
            && let Some(moved) = env.path(variable)
        {
            return moved.join(rest);
        }
    }
    user_home.join(name)
}

fn maven_mirrors(settings: &str) -> String {
    let inner = settings
        .split_once("<mirrors>")
        .and_then(|(_, it)| it.split_once("</mirrors>"));
    match inner {
        Some((mirrors, _)) => format!("<settings><mirrors>{mirrors}</mirrors></settings>\n"),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_are_kept_and_credentials_are_not() {
        let home = tempfile::tempdir().unwrap();
        let cases = [
            (
                ".npmrc",
                "\u{feff}registry=https://u:SECRET@m.test/\r\n//m.test/:_authToken=SECRET\r\n@a:registry = http://localhost:4873\r\n",
                "registry=https://m.test/\n@a:registry = http://localhost:4873\n",
            ),
            (
                ".cargo/config.toml",
                "[source.m]\nregistry = \"sparse+https://m.test/\"\n[registry]\ntoken = \"SECRET\"\n",
                "[source.m]\nregistry = \"sparse+https://m.test/\"\n",
            ),
            (
                ".pip/pip.conf",
                "[global]\nextra-index-url =\n  https://SECRET@m.test\nproxy =\n  http://SECRET\n",
                "[global]\nextra-index-url =\n  https://m.test\n",
            ),
            (
                ".m2/settings.xml",
                "<settings><servers>SECRET</servers><mirrors>M</mirrors></settings>",
                "<settings><mirrors>M</mirrors></settings>\n",
            ),
        ];
        for (name, text, _) in cases {
            let path = home.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mut env = Environment::default();
        env.set("PIP_INDEX_URL", "https://u:SECRET@m.test/a@b");
        env.set("NPM_TOKEN", "SECRET");

        let mirrors = Mirrors::of(&env, home.path());
        for (name, _, kept) in cases {
            assert_eq!(mirrors.files[Path::new(name)], kept);
        }
        assert_eq!(
            mirrors.variables,
            [("PIP_INDEX_URL".into(), "https://m.test/a@b".into())].into()
        );
        assert_eq!(mirrors.harmless_files, Vec::<PathBuf>::new());
        assert_eq!(
            mirrors.local_hosts(&[]),
            ["localhost:4873".parse().unwrap()].into()
        );
    }
}
