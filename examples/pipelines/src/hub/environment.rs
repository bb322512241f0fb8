//! The variables of Python's `huggingface_hub`, read as it reads them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use url::Url;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The folder that holds every cached repository.
pub fn cache() -> Result<PathBuf> {
    match env::var_os("HF_HUB_CACHE").or_else(|| env::var_os("HUGGINGFACE_HUB_CACHE")) {
        Some(path) => expand(Path::new(&path)),
        None => Ok(home()?.join("hub")),
    }
}

pub fn offline() -> bool {
    is_true(text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")))
}

pub fn endpoint() -> Result<Url> {
    let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
    Url::parse(endpoint.trim_end_matches('/'))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .with_context(|| format!("HF_ENDPOINT is {endpoint:?}, not an http or https address"))
}

/// The token from the environment, or else the one that `hf auth login` stored.
pub fn token() -> Result<Option<String>> {
    if is_true(text("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return Ok(None);
    }
    if let Some(token) = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")) {
        return Ok(Some(token));
    }
    let path = match env::var_os("HF_TOKEN_PATH") {
        Some(path) => expand(Path::new(&path))?,
        None => home()?.join("token"),
    };
    match fs::read_to_string(&path) {
        Ok(token) => Ok(trimmed(&token)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// The variable whose proxy ureq takes. It would pass over one that it cannot use, and go direct.
pub fn proxy() -> Result<Option<&'static str>> {
    const NAMES: [&str; 6] = [
        "ALL_PROXY",
        "all_proxy",
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
    ];
    let Some(name) = NAMES.into_iter().find(|name| text(name).is_some()) else {
        return Ok(None);
    };
    // The value is not shown, since it may hold a password.
    ensure!(
        ureq::Proxy::new(&env::var(name)?).is_ok(),
        "{name} is not the address of an http, https, socks4 or socks5 proxy"
    );
    Ok(Some(name))
}

/// The time in the variable `name`, where 0 stands for the default.
pub fn timeout(name: &str) -> Result<Duration> {
    let value = text(name).unwrap_or_else(|| "0".into());
    let seconds: u64 = value
        .parse()
        .with_context(|| format!("{name} is {value:?}, not a whole number of seconds"))?;
    Ok(match seconds {
        0 => DEFAULT_TIMEOUT,
        // A deadline must fit in an `Instant`.
        _ => Duration::from_secs(seconds.min(i32::MAX as u64)),
    })
}

fn home() -> Result<PathBuf> {
    let path = env::var_os("HF_HOME").map(PathBuf::from);
    expand(&path.unwrap_or_else(|| {
        let caches = env::var_os("XDG_CACHE_HOME").unwrap_or_else(|| "~/.cache".into());
        Path::new(&caches).join("huggingface")
    }))
}

/// Replaces a leading `~`, and each `$NAME` that is set.
fn expand(path: &Path) -> Result<PathBuf> {
    let path = if let Ok(rest) = path.strip_prefix("~") {
        let home = env::home_dir().context("there is no home folder for the cache: set HF_HOME")?;
        home.join(rest)
    } else {
        ensure!(
            !path.to_string_lossy().starts_with('~'),
            "cannot expand the user's name in {}: give HF_HOME and its like as full paths",
            path.display()
        );
        path.into()
    };
    Ok(match path.to_str() {
        Some(path) => shellexpand::env_with_context_no_errors(path, |name| env::var(name).ok())
            .into_owned()
            .into(),
        None => path,
    })
}

fn text(name: &str) -> Option<String> {
    trimmed(&env::var(name).ok()?)
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}
