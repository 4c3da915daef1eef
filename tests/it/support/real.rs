//! The agent programs that `tests/run` installed, pointed at a fake model, in a home of their own.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::model::Model;
use super::{DESK, Desk};

/// They start slowly on a busy machine.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

pub fn prefix() -> PathBuf {
    let prefix = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/agents");
    assert!(
        prefix.join("installed").exists(),
        "the real agents are not installed: use tests/run"
    );
    prefix
}

pub fn desk() -> (Desk, Model) {
    let prefix = prefix();
    // Not in /tmp, which Codex's sandbox may write to.
    let (mut desk, model) = (Desk::under("/var/tmp".as_ref()), Model::start());
    let (url, versioned) = (&model.url, format!("{}/v1", model.url));
    let path = format!(
        "{}:{}:/usr/bin:/bin",
        prefix.join("bin").display(),
        Path::new(DESK).parent().unwrap().display()
    );
    desk.touch("work/.keep");
    desk.touch("tmp/.keep");
    // npx looks above its folder first, and finds the pinned adapter there.
    std::os::unix::fs::symlink(prefix.join("lib/node_modules"), desk.path("node_modules")).unwrap();
    let on = [
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_MODELS_FETCH",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
    ];
    let keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"];
    let others = [
        ("PATH", path.as_str()),
        ("TMPDIR", &desk.path("tmp").display().to_string()),
        ("LANG", "C.UTF-8"),
        ("SHELL", "/bin/bash"),
        ("npm_config_offline", "true"),
        // Whatever else they call goes to the fake too, and no further.
        ("HTTPS_PROXY", url),
        ("NO_PROXY", "127.0.0.1,localhost"),
        ("ANTHROPIC_BASE_URL", url),
        ("GOOGLE_GEMINI_BASE_URL", url),
        ("CLAUDE_CODE_MAX_RETRIES", "0"),
        ("OPENAI_BASE_URL", &versioned),
        ("OPENAI_MODEL", "fake-one"),
    ];
    let all = on
        .map(|name| (name, "1"))
        .into_iter()
        .chain(keys.map(|name| (name, "not-a-key")))
        .chain(others);
    desk.env = all
        .map(|(name, value)| (name.into(), value.into()))
        .collect();

    let work = desk.path("work").display().to_string();
    let codex = format!(
        "model_provider = 'fake'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
         features = {{ plugins = false, apps = false }}\nprojects.'{work}'.trust_level = 'trusted'\n\
         model_providers.fake = {{ name = 'fake', base_url = '{versioned}', env_key = 'OPENAI_API_KEY', wire_api = 'responses', request_max_retries = 0, stream_max_retries = 0 }}\n"
    );
    desk.write(desk.path(".codex/config.toml"), codex);
    desk.write(
        desk.path(".codex/app-server-daemon/settings.json"),
        json!({"updater": {"autoUpdateEnabled": false}}).to_string(),
    );
    let quiet = |auth| {
        json!({"security": {"auth": {"selectedType": auth}}, "general": {"enableAutoUpdate": false},
            "privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false}})
    };
    let (mut gemini, mut qwen) = (quiet("gemini-api-key"), quiet("openai"));
    gemini["model"]["name"] = "gemini-2.5-pro".into();
    gemini["general"]["maxAttempts"] = 1.into();
    qwen["security"]["folderTrust"]["enabled"] = true.into();
    qwen["model"]["generationConfig"] =
        json!({"maxRetries": 0, "retryInitialDelayMs": 10, "retryMaxDelayMs": 20});
    qwen["ui"]["enableFollowupSuggestions"] = false.into();
    qwen["memory"] = json!({"enableManagedAutoMemory": false, "enableManagedAutoDream": false});
    let fake = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": versioned, "apiKey": "not-a-key"}, "models": {"one": {}, "two": {}}});
    let opencode = json!({"model": "fake/one", "share": "disabled", "enabled_providers": ["fake"], "provider": {"fake": fake}});
    let claude = json!({"hasCompletedOnboarding": true, "theme": "dark", "customApiKeyResponses": {"approved": ["not-a-key"]},
        "projects": {&work: {"hasTrustDialogAccepted": true}}});
    for (file, settings) in [
        (".gemini/settings.json", gemini),
        (".qwen/settings.json", qwen),
        (".config/opencode/opencode.json", opencode),
        (".claude.json", claude),
        (
            ".gemini/trustedFolders.json",
            json!({&work: "TRUST_FOLDER"}),
        ),
        (".qwen/trustedFolders.json", json!({&work: "TRUST_FOLDER"})),
    ] {
        desk.write(desk.path(file), settings.to_string());
    }
    (desk, model)
}
