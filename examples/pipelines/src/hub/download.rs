//! Getting one file of a repository: from the cache, or else from the Hub.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::cache::Cache;
use super::client::{Answer, Client, Remote};
use super::retry::{Failure, GaveUp, retry};
use super::{checksum, environment, scratch};
use crate::cli::warn;

/// Whether the Hub is taken to be down. That holds for the whole run: were it to come back, it could
/// complete a model whose settings had been taken for missing.
static DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    Optional,
    /// One of several that would do, so its absence deserves no warning.
    Either,
}

/// A cached file is used as it is, so that a second run needs no network.
pub fn file(repository: &str, name: &str, need: Need) -> Result<Option<PathBuf>> {
    let cache = Cache::new(&environment::cache()?, repository);
    let own = scratch::existing().map(|root| Cache::new(&root, repository));
    let mut commit = None;
    for cache in [&cache].into_iter().chain(&own) {
        commit = commit.or(cache.commit()?);
        if let Some(commit) = &commit {
            let path = cache.file(commit, name)?;
            if path.is_file() {
                return Ok(Some(path));
            }
            if cache.is_missing(commit, name)? {
                return Ok(None);
            }
        }
    }
    const UNAVAILABLE: &str = "the Hub is not available";
    let why = if environment::offline() {
        "HF_HUB_OFFLINE is set"
    } else if DOWN.load(Ordering::Relaxed) {
        UNAVAILABLE
    } else {
        let failed = || format!("cannot download {name} of {repository}");
        let client = Client::new(repository).with_context(failed)?;
        match ask(&client, &cache, commit.as_deref(), name) {
            Err(error) if error.is::<GaveUp>() && commit.is_some() && need != Need::Required => {
                warn(format_args!("only the cache is used: {error:#}"));
                DOWN.store(true, Ordering::Relaxed);
                UNAVAILABLE
            }
            answer => {
                let kept = answer.and_then(|answer| keep(&client, cache, answer, name));
                return kept.with_context(failed);
            }
        }
    };
    match need {
        Need::Either => {}
        Need::Optional if commit.is_some() => warn(format_args!(
            "{name} is not cached and {why}, so {repository} is taken to have none"
        )),
        _ => bail!(
            "{name} of {repository} is not cached in {}, and {why}",
            cache.folder.display()
        ),
    }
    Ok(None)
}

/// All files of a model come from one commit, even if its repository moves on meanwhile.
fn ask(client: &Client, cache: &Cache, cached: Option<&str>, name: &str) -> Result<Answer> {
    let latest = || retry(|| client.ask("main", name));
    let commit = match cached {
        Some(commit) => commit.to_owned(),
        None => match latest()? {
            Answer {
                commit: Some(commit),
                file: Some(_),
            } => commit,
            missing => return Ok(missing),
        },
    };
    match retry(|| client.ask(&commit, name)) {
        Ok(answer) if answer.commit.as_ref() == Some(&commit) => return Ok(answer),
        Err(error) if error.is::<GaveUp>() => return Err(error),
        _ => {}
    }
    // Some mirrors serve only the branch, which will do for as long as it is at that commit.
    let answer = latest()?;
    ensure!(
        answer.commit.as_ref().is_none_or(|new| *new == commit),
        "the model has changed since it was cached: delete {} to get the new one",
        cache.folder.display()
    );
    Ok(answer)
}

/// Caches the file that `answer` tells of, or that there is none.
fn keep(client: &Client, mut cache: Cache, answer: Answer, name: &str) -> Result<Option<PathBuf>> {
    // A 404 that names no commit may be a proxy's, so it is believed for this run only.
    let Some(commit) = answer.commit else {
        return Ok(None);
    };
    if let Err(error) = cache.check_writable() {
        if answer.file.is_some() {
            warn(format_args!(
                "{name} is downloaded for this run only, since {} cannot be written: {}",
                cache.folder.display(),
                error.kind()
            ));
        }
        cache = Cache::new(&scratch::create()?, &client.repository);
    }
    let path = if let Some(file) = answer.file {
        let bar = progress_bar(name, file.size)?;
        let fill = |path: &Path| fetch(client, &file, path, &bar);
        Some(cache.store(&commit, name, (&file.etag, file.size), fill)?)
    } else {
        // The record only saves a later run the question.
        let _ = cache.set_missing(&commit, name);
        None
    };
    if cache.commit()?.is_none() {
        cache.set_commit(&commit)?;
    }
    Ok(path)
}

fn fetch(client: &Client, remote: &Remote, path: &Path, bar: &ProgressBar) -> Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    retry(|| {
        bar.reset();
        let file = File::create(path).with_context(cannot_write)?;
        client.fetch(remote, bar.wrap_write(&file))?;
        file.sync_all().with_context(cannot_write)?;
        if !checksum::matches(path, &remote.etag).with_context(cannot_write)? {
            return Err(Failure::passing(anyhow!(
                "what the Hub sent is damaged: its checksum is not the ETag {}",
                remote.etag
            )));
        }
        Ok(())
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
