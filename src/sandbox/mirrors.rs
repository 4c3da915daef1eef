//! The user's settings for package mirrors, without their credentials.
//!
//! Commands get a home folder of their own, so they would not find the user's `.npmrc` or
//! `pip.conf`. Those files often hold tokens too. So desk copies only the keys that it knows to be
//! about mirrors, and takes the logins out of their addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use reqwest::Url;

use crate::environment::Environment;
use crate::protocol::team::sandbox::HostPattern;
use crate::protocol::text;

const MIRROR_VARIABLES: &[&str] = &[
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

/// The path of each settings file in a home folder, and the variable that can move it, if any.
const SETTINGS_FILES: &[(&str, &str)] = &[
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
const MIRROR_KEYS: &[&str] = &[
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

/// A settings file with any of these words in it may hold credentials.
const SECRET_WORDS: [&str; 6] = ["auth", "credential", "key", "password", "secret", "token"];

#[derive(Default)]
pub(super) struct Mirrors {
    pub variables: BTreeMap<String, String>,
    /// The text of each settings file, by its path in a home folder.
    pub files: BTreeMap<PathBuf, String>,
    /// The certificate files that the settings name, which commands must be able to read.
    pub certificates: Vec<PathBuf>,
    /// The user's own files that have no credentials. Some tools read them from a folder above the
    /// worktree, and fail if one is visible but unreadable.
    pub files_without_credentials: Vec<PathBuf>,
}

fn is_mirror_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    MIRROR_VARIABLES.contains(&name.as_str())
        || (name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"))
}

/// Takes the user's name and password out of each address.
fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let host_end = piece
            .find(['/', ' ', '\n', '"', '\''])
            .unwrap_or(piece.len());
        let host_start = piece[..host_end].rfind('@').map_or(0, |at| at + 1);
        result += "://";
        result += &piece[host_start..];
    }
    result
}

fn may_have_credentials(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    without_logins(&text) != text || SECRET_WORDS.iter().any(|word| text.contains(word))
}

/// Splits a line of npm's, pip's, Yarn's, Go's or TOML settings into a normalised key and a value.
fn parse_setting(line: &str) -> (String, &str) {
    let (key, value) = line.split_once(['=', ' ']).unwrap_or((line, ""));
    let key = key.trim_end_matches(':').trim_matches('"');
    // Only the last part counts in npm's `@scope:registry` and TOML's `source.mirror.registry`.
    let key = key.rsplit([':', '.']).next().unwrap_or(key);
    let key = key.to_ascii_lowercase().replace('_', "-");
    (key, value.trim_matches([' ', '=', '"', '\'']))
}

fn is_address(line: &str) -> bool {
    let line = line.trim_start_matches(['"', '\'']);
    line.starts_with("https://") || line.starts_with("http://")
}

impl Mirrors {
    /// Reads the mirror settings from the user's variables and settings files.
    pub fn discover(env: &Environment, user_home: &Path) -> Self {
        let mut mirrors = Self::default();
        for (name, value) in env.texts() {
            if is_mirror_variable(name) {
                mirrors.variables.insert(name.into(), without_logins(value));
            }
        }
        for (name, variable) in SETTINGS_FILES {
            let path = env
                .path(variable)
                .unwrap_or_else(|| usual_path(env, user_home, name));
            mirrors.add_file(name, path);
        }
        mirrors
    }

    /// Reads the user's file at `path`, whose copy is to be `name` in the commands' home.
    fn add_file(&mut self, name: &str, path: PathBuf) {
        let Ok(bytes) = std::fs::read(&path) else {
            return;
        };
        let Ok(settings) = text::decode(&bytes) else {
            return;
        };

        let kept = if name.ends_with(".xml") {
            maven_mirrors(&settings)
        } else {
            self.mirror_lines(name, &settings)
        };
        if !kept.is_empty() {
            self.files.insert(name.into(), without_logins(&kept));
        }
        if !may_have_credentials(&settings) {
            self.files_without_credentials.push(path);
        }
    }

    /// Returns the lines that are about mirrors, under their section headers. Also records the
    /// certificates that the settings name.
    fn mirror_lines(&mut self, file_name: &str, settings: &str) -> String {
        let is_yaml = file_name.ends_with(".yml");
        let mut kept = String::new();
        // A section's header is written only once a line under it is kept.
        let mut unwritten_header = None;
        let mut is_in_kept_value = false;
        for line in settings.split(['\r', '\n']) {
            let trimmed = line.trim();
            if trimmed.is_empty() {
                continue;
            }
            if trimmed.starts_with('[') {
                unwritten_header = Some(line);
                is_in_kept_value = false;
                continue;
            }

            // A list of addresses may go on over several lines. Each is kept if its key was.
            let continues_list = is_address(trimmed) || trimmed == "]";
            if !continues_list {
                let (key, value) = parse_setting(trimmed);
                let is_certificate =
                    CERTIFICATE_KEYS.contains(&key.as_str()) && value.starts_with('/');
                if is_certificate {
                    self.certificates.push(value.into());
                }
                let is_wanted = is_certificate || MIRROR_KEYS.contains(&key.as_str());
                // A nested YAML key would be invalid without its parent, which is not kept.
                let is_nested = is_yaml && line.starts_with(' ');
                is_in_kept_value = is_wanted && !is_nested;
            }

            if is_in_kept_value {
                if let Some(header) = unwritten_header.take() {
                    kept += &format!("{header}\n");
                }
                kept += &format!("{line}\n");
            }
        }
        kept
    }

    /// Returns the servers on loopback that are named in these settings, or in `other_texts`.
    pub fn local_hosts(&self, other_texts: &[String]) -> BTreeSet<HostPattern> {
        let is_separator = |c: char| c.is_whitespace() || "\"'<>=,|;)".contains(c);
        let own_texts = self.variables.values().chain(self.files.values());
        own_texts
            .chain(other_texts)
            .flat_map(|text| text.split(is_separator))
            .filter_map(host_of_url)
            .filter(|host| host.local_port().is_some())
            .collect()
    }
}

fn host_of_url(word: &str) -> Option<HostPattern> {
    let url = Url::parse(word.trim_start_matches("sparse+")).ok()?;
    let host = url.host_str()?;
    let port = url.port_or_known_default()?;
    format!("{host}:{port}").parse().ok()
}

/// Returns where a settings file is, unless its own variable has moved it.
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

/// Returns Maven's settings with only their `<mirrors>`, or nothing if they have none.
fn maven_mirrors(settings: &str) -> String {
    if let Some((_, rest)) = settings.split_once("<mirrors>")
        && let Some((mirrors, _)) = rest.split_once("</mirrors>")
    {
        return format!("<settings><mirrors>{mirrors}</mirrors></settings>\n");
    }
    String::new()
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

        let mirrors = Mirrors::discover(&env, home.path());
        for (name, _, kept) in cases {
            assert_eq!(mirrors.files[Path::new(name)], kept);
        }
        assert_eq!(
            mirrors.variables,
            [("PIP_INDEX_URL".into(), "https://m.test/a@b".into())].into()
        );
        assert_eq!(mirrors.files_without_credentials, Vec::<PathBuf>::new());
        assert_eq!(
            mirrors.local_hosts(&[]),
            ["localhost:4873".parse().unwrap()].into()
        );
    }
}
