//! The cache: where it is, what it holds, and sharing it.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::mock::{COMMIT, CONTENTS, Mock, Reply, SHA256};
use crate::user::{User, assert_error, report};

const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

#[test]
fn the_layout_is_pythons_and_a_second_run_asks_nothing() {
    let hub = Mock::new(|request| match request.path.ends_with("/folder/file") {
        true => Reply::file(),
        false => Reply::missing(),
    });
    let user = User::new();
    for variables in [&[], &[], OFFLINE] {
        assert_eq!(user.get(&hub, "folder/file", variables), CONTENTS);
        assert_eq!(user.get(&hub, "folder/other?", variables), "none");
        assert_error(
            &user.get(&hub, "folder/other", variables),
            "no folder/other",
        );
        assert_eq!(hub.requests().len(), 4);
    }
    let read = |path: &str| fs::read_to_string(user.cache().join(path)).unwrap();
    assert_eq!(read("refs/main"), COMMIT);
    assert_eq!(read("blobs/tag"), CONTENTS);
    assert_eq!(read(&format!("snapshots/{COMMIT}/folder/file")), CONTENTS);
    assert_eq!(read(&format!(".no_exist/{COMMIT}/folder/other")), "");
}

#[test]
fn offline_a_cached_model_runs_without_an_optional_file() {
    let (user, hub) = (User::new(), Mock::healthy());
    assert_error(&user.get(&hub, "other?", OFFLINE), "HF_HUB_OFFLINE is set");
    assert_eq!(user.get(&hub, "file", &[]), CONTENTS);
    let report = user.get(&hub, "other?", OFFLINE);
    assert!(
        report.starts_with("warning: other is not cached"),
        "{report}"
    );
    assert!(report.ends_with("\nnone"), "{report}");
    assert_error(&user.get(&hub, "other", OFFLINE), "HF_HUB_OFFLINE is set");
    assert_eq!(hub.requests().len(), 3);
}

#[test]
fn a_404_that_names_no_commit_is_not_remembered() {
    let (user, hub) = (User::new(), Mock::healthy());
    assert_eq!(user.get(&hub, "file", &[]), CONTENTS);
    let proxy = Mock::new(|_| Reply::page(404, ""));
    assert_eq!(user.get(&proxy, "other?", &[]), "none");
    assert_eq!(user.get(&hub, "other?", &[]), CONTENTS);
}

#[test]
fn files_of_two_commits_are_not_mixed() {
    let moved_on = |old: fn() -> Reply| {
        Mock::new(move |request| match request.path.split('/').nth(4) {
            Some(COMMIT) => old(),
            _ => Reply::missing().with("X-Repo-Commit", "f".repeat(40)),
        })
    };
    let user = User::new();
    assert_eq!(user.get(&Mock::healthy(), "file", &[]), CONTENTS);
    let forgetful = moved_on(|| Reply::page(404, ""));
    assert_error(&user.get(&forgetful, "other?", &[]), "has changed since");
    assert_eq!(user.get(&moved_on(Reply::file), "other?", &[]), CONTENTS);
}

#[test]
fn every_file_is_fetched_by_the_commit_that_was_resolved() {
    // The branch moves on right after the first question.
    let hub =
        Mock::new(
            |request| match (request.path.contains(COMMIT), request.get, request.earlier) {
                (true, ..) | (_, false, 0) => Reply::file(),
                _ => Reply::file().with("X-Repo-Commit", "f".repeat(40)),
            },
        );
    assert_eq!(User::new().get(&hub, "file,other", &[]), CONTENTS.repeat(2));
    let requests = hub.requests();
    assert!(
        requests[1..]
            .iter()
            .all(|request| request.path.contains(COMMIT)),
        "{requests:?}"
    );
}

#[test]
fn a_mirror_may_serve_only_the_branch() {
    let hub = Mock::new(|request| match request.path.contains("/main/") {
        true => Reply::file(),
        false => Reply::page(404, ""),
    });
    assert_eq!(
        User::new().get(&hub, "file,other?", &[]),
        CONTENTS.repeat(2)
    );
}

#[test]
fn a_damaged_blob_is_not_reused() {
    let (user, hub) = (
        User::new(),
        Mock::new(|_| Reply::file().with("ETag", SHA256)),
    );
    assert_eq!(user.get(&hub, "file", &[]), CONTENTS);
    fs::write(
        user.cache().join("blobs").join(SHA256),
        CONTENTS.to_uppercase(),
    )
    .unwrap();
    assert_eq!(user.get(&hub, "twin", &[]), CONTENTS);
}

#[test]
fn a_name_may_have_one_part() {
    let (user, hub) = (User::new(), Mock::healthy());
    assert_eq!(user.get(&hub, "file", &[("TEST_MODEL", "gpt2")]), CONTENTS);
    assert_eq!(hub.requests()[0].path, "/gpt2/resolve/main/file");
    assert!(user.cache().with_file_name("models--gpt2").is_dir());
}

#[test]
fn two_first_runs_share_one_download() {
    // The waiting run has no deadline, though the download outlasts every timeout.
    let variables = [
        ("HF_HUB_ETAG_TIMEOUT", "1"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "1"),
    ];
    let hub = Mock::on_get(|_| Reply::file().taking(Duration::from_secs(3)));
    let user = User::new();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(user.get(&hub, "file", &variables), CONTENTS));
        }
    });
    assert_eq!(hub.gets(), 1);
}

#[test]
fn a_killed_run_leaves_nothing_in_the_way() {
    let (user, hub) = (
        User::new(),
        Mock::on_get(|_| Reply::file().cut().stalling()),
    );
    let mut child = user.command(&hub, "file").spawn().unwrap();
    let start = Instant::now();
    while hub.gets() == 0 && start.elapsed() < Duration::from_secs(20) {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(hub.gets(), 1);
    assert_eq!(user.get(&Mock::healthy(), "file", &[]), CONTENTS);
    assert_eq!(fs::read_dir(user.cache().join("blobs")).unwrap().count(), 1);
}

#[test]
fn a_deleted_blob_is_fetched_again_and_a_short_one_is_not_reused() {
    let (user, hub) = (User::new(), Mock::healthy());
    let blob = user.cache().join("blobs/tag");
    assert_eq!(user.get(&hub, "file", &[]), CONTENTS);
    fs::remove_file(&blob).unwrap();
    assert_eq!(user.get(&hub, "file", &[]), CONTENTS);
    fs::write(&blob, "short").unwrap();
    assert_eq!(user.get(&hub, "twin", &[]), CONTENTS);
}

#[test]
fn a_name_cannot_leave_the_cache() {
    let report = User::new().get(&Mock::healthy(), "../file", &[]);
    assert_error(&report, "not a valid name");
}

#[test]
fn the_variables_choose_the_cache_as_in_python() {
    // Each overrides those before it.
    let choices = [
        ("XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/home", "home/hub"),
        ("HUGGINGFACE_HUB_CACHE", "$HOME/legacy", "legacy"),
        ("HF_HUB_CACHE", "${HOME}/$NOT_SET", "$NOT_SET"),
    ];
    let (user, hub) = (User::new(), Mock::healthy());
    let mut variables = Vec::new();
    for (name, value, folder) in choices {
        variables.push((name, value));
        assert_eq!(user.get(&hub, "file", &variables), CONTENTS);
        assert!(user.home().join(folder).join("models--tiny--bert").is_dir());
    }
    let report = user.get(&hub, "file", &[("HF_HOME", "~someone/hf")]);
    assert_error(&report, "cannot expand");
}

#[test]
#[cfg_attr(not(unix), ignore = "it asks a POSIX shell")]
fn without_home_the_cache_is_in_the_accounts_folder() {
    let mut shell = std::process::Command::new("sh");
    let home = report(shell.args(["-c", "eval printf %s ~$(id -un) >&2"]));
    // Offline, nothing is written there, and the error names the folder.
    let user = User::new();
    let mut command = user.command(&Mock::healthy(), "file");
    assert_error(
        &report(command.env_remove("HOME").envs(OFFLINE.iter().copied())),
        &format!("in {home}/.cache/huggingface/hub/models--tiny--bert"),
    );
}
