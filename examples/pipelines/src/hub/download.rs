//! Getting one file of a repository: from the cache, or else from the Hub.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::cache::Cache;
use super::client::{Answer, Client, Remote};
use super::environment;
use super::retry::retry;
use crate::cli::warn;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    Optional,
    /// One of several that would do, so its absence deserves no warning.
    Either,
}

/// A cached file is used as it is, so that a second run needs no network.
pub fn file(repository: &str, name: &str, need: Need) -> Result<Option<PathBuf>> {
    let cache = Cache::new(repository)?;
    let commit = cache.commit()?;
    if let Some(commit) = &commit {
        let path = cache.file(commit, name)?;
        if path.is_file() {
            return Ok(Some(path));
        }
        if cache.is_missing(commit, name)? {
            return Ok(None);
        }
    }
    if environment::offline() {
        if need == Need::Either {
            return Ok(None);
        }
        ensure!(
            need == Need::Optional && commit.is_some(),
            "{name} of {repository} is not cached in {}, and HF_HUB_OFFLINE is set",
            cache.folder.display()
        );
        warn(format_args!(
            "{name} is not cached and HF_HUB_OFFLINE is set, so {repository} is taken to have none"
        ));
        return Ok(None);
    }
    Client::new(repository)
        .and_then(|client| download(&client, &cache, commit.as_deref(), name))
        .with_context(|| format!("cannot download {name} of {repository}"))
}

fn download(
    client: &Client,
    cache: &Cache,
    cached: Option<&str>,
    name: &str,
) -> Result<Option<PathBuf>> {
    let Answer { commit, file } = ask(client, cache, cached, name)?;
    // A 404 that names no commit may be a proxy's, so it is believed for this run only.
    let Some(commit) = commit else {
        return Ok(None);
    };
    let path = if let Some(file) = file {
        let bar = progress_bar(name, file.size)?;
        let fill = |path: &Path| fetch(client, &file, path, &bar);
        Some(cache.store(&commit, name, (&file.etag, file.size), fill)?)
    } else {
        cache.set_missing(&commit, name)?;
        None
    };
    if cached.is_none() {
        cache.set_commit(&commit)?;
    }
    Ok(path)
}

/// All files of a model come from one commit, even if its repository has moved on since the first.
fn ask(client: &Client, cache: &Cache, cached: Option<&str>, name: &str) -> Result<Answer> {
    // Some mirrors serve only the branch.
    let latest = retry(|| client.ask("main", name))?;
    let moved = |cached: &&str| latest.commit.as_deref().is_some_and(|new| new != *cached);
    let Some(cached) = cached.filter(moved) else {
        return Ok(latest);
    };
    let advice = || {
        let folder = cache.folder.display();
        format!("the model has changed since it was cached: delete {folder} to get the new one")
    };
    let answer = retry(|| client.ask(cached, name)).with_context(advice)?;
    ensure!(answer.commit.as_deref() == Some(cached), advice());
    Ok(answer)
}

fn fetch(client: &Client, remote: &Remote, path: &Path, bar: &ProgressBar) -> Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    retry(|| {
        bar.reset();
        let file = File::create(path).with_context(cannot_write)?;
        client.fetch(remote, bar.wrap_write(&file))?;
        Ok(file.sync_all().with_context(cannot_write)?)
    })
}

/// Draws on stderr, if that is a terminal.
fn progress_bar(name: &str, size: Option<u64>) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes}/{total_bytes}")?;
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_prefix(name.to_owned());
    // It shows at once, in case another run's download has to be waited for.
    bar.tick();
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
