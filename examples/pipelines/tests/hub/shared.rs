//! A cache that Python's client filled, or that is on a file system which allows little.

use std::{fs, thread};

use crate::mock::{COMMIT, CONTENTS, Mock, Reply};
use crate::user::{User, assert_error};

/// Someone whose cache has `file`, and no record of the files that the model lacks.
fn filled() -> User {
    let user = User::new();
    let snapshot = format!("snapshots/{COMMIT}/file");
    for (name, contents) in [("refs/main", COMMIT), (&snapshot, CONTENTS)] {
        let path = user.cache().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    user
}

#[test]
fn a_cache_that_takes_no_file_is_completed_for_the_run() {
    let hub = Mock::new(|request| match request.path.ends_with("/lacking") {
        true => Reply::missing(),
        false => Reply::file(),
    });
    let user = filled();
    // Unlike a permission, a file in a folder's place stops root too.
    for name in ["blobs", ".no_exist", "../.locks"] {
        fs::write(user.cache().join(name), "").unwrap();
    }
    let temporary = user.home().join("temporary");
    fs::create_dir(&temporary).unwrap();
    let variables = ["TMPDIR", "TMP"].map(|name| (name, temporary.to_str().unwrap()));
    assert_eq!(
        user.get(&hub, "file,lacking?", &variables),
        format!("{CONTENTS}none")
    );
    let report = user.get(&hub, "other?,other", &variables);
    let (warning, files) = report.split_once('\n').unwrap();
    assert!(
        warning.starts_with("warning: other is downloaded for this run only"),
        "{report}"
    );
    assert_eq!((files, hub.gets()), (&*CONTENTS.repeat(2), 1));
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn while_the_hub_is_down_a_run_keeps_to_the_cache() {
    // It is back for the second file, which must not join a model that may lack the first.
    let hub = Mock::new(|request| match (request.get, request.earlier) {
        (false, 0..4) => Reply::page(503, "busy"),
        _ => Reply::file(),
    });
    let user = filled();
    let report = user.get(&hub, "other?,file,weights", &[]);
    let [outage, warning, rest] = Vec::from_iter(report.lines())[..] else {
        panic!("{report}")
    };
    assert!(
        outage.starts_with("warning: only the cache") && outage.contains("503"),
        "{report}"
    );
    assert!(
        warning.starts_with("warning: other is not cached"),
        "{report}"
    );
    let error = rest.strip_prefix(&format!("none{CONTENTS}")).unwrap();
    assert_error(error, "weights of tiny/bert is not cached");
    assert_eq!(hub.requests().len(), 4);
    assert_eq!(user.get(&hub, "other?", &[]), CONTENTS);
}

#[test]
fn a_file_that_the_hub_has_never_passes_for_a_missing_one() {
    let hub = Mock::on_get(|_| Reply::page(503, "busy"));
    assert_error(&filled().get(&hub, "other?", &[]), "503");
}

#[test]
fn without_locks_each_run_downloads_its_own_copy() {
    let user = User::new();
    fs::create_dir_all(user.cache()).unwrap();
    fs::write(user.cache().join("../.locks"), "").unwrap();
    let hub = Mock::on_get(|_| Reply::file().taking(std::time::Duration::from_secs(1)));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(user.get(&hub, "file", &[]), CONTENTS));
        }
    });
    assert_eq!(user.get(&hub, "file", &[("HF_HUB_OFFLINE", "1")]), CONTENTS);
}
