//! A hub that fails, stalls or sends the wrong thing.

use std::time::{Duration, Instant};

use crate::mock::{CONTENTS, GIT_HASH, Mock, Reply, SHA256};
use crate::user::User;

const IMPATIENT: &[(&str, &str)] = &[("HF_HUB_DOWNLOAD_TIMEOUT", "1")];

#[test]
fn an_error_page_is_retried_with_pauses_and_never_cached() {
    for status in [503, 429] {
        // The page has the file's size, so only its status gives it away.
        let hub = Mock::on_get(move |_| Reply::page(status, CONTENTS));
        let start = Instant::now();
        User::new().assert_fails(&hub, &[], &format!("4 times: the Hub answers {status}"));
        assert_eq!(hub.gets(), 4);
        assert!(start.elapsed() >= Duration::from_millis(3500));
    }
}

#[test]
fn an_error_does_not_pass_for_a_missing_file() {
    let hub = Mock::new(|_| Reply::page(503, "busy"));
    User::new().assert_fails(&hub, &[], "503 Service Unavailable");
}

#[test]
fn a_download_outlasts_passing_faults() {
    let hub = Mock::new(|request| match (request.get, request.earlier) {
        (_, 0) => Reply::page(502, "bad gateway"),
        (true, 1) => Reply::file().cut(),
        _ => Reply::file(),
    });
    assert_eq!(User::new().get(&hub, "file", &[]), CONTENTS);
}

fn waited(seconds: u32) -> String {
    format!(
        "warning: the Hub answers 429 Too Many Requests: waiting {seconds} s, as it asks\n{CONTENTS}"
    )
}

#[test]
fn a_rate_limit_is_waited_out() {
    let hub = Mock::new(|request| match (request.get, request.earlier) {
        (false, 0) => {
            Reply::page(429, "").with("RateLimit", r#""api";r=5;t=200, "resolvers";r=0;t=8"#)
        }
        _ => Reply::file(),
    });
    let start = Instant::now();
    assert_eq!(User::new().get(&hub, "file", &[]), waited(8));
    assert!(start.elapsed() >= Duration::from_secs(8));
    let endless =
        Mock::new(|_| Reply::page(429, "").with("RateLimit", r#""resolvers";r=0;t=9000"#));
    User::new().assert_fails(&endless, &[], "try again in 9000 s");
}

#[test]
fn a_body_of_the_right_size_must_have_the_etag_s_hash() {
    for etag in [SHA256, GIT_HASH] {
        let damaged_for = |gets: usize| {
            Mock::new(move |request| match request.get && request.earlier < gets {
                true => Reply::page(200, "the contents of \0\0\0\0\0\0\0's file"),
                false => Reply::file().with("ETag", format!("\"{etag}\"")),
            })
        };
        User::new().assert_fails(&damaged_for(4), &[], "its checksum is not the ETag");
        assert_eq!(User::new().get(&damaged_for(1), "file", &[]), CONTENTS);
    }
}

#[test]
fn retry_after_is_waited_for_unless_it_is_long() {
    let limited = |seconds: u32| {
        Mock::on_get(move |request| match request.earlier {
            0 => Reply::page(429, "").with("Retry-After", seconds),
            _ => Reply::file(),
        })
    };
    let start = Instant::now();
    assert_eq!(User::new().get(&limited(2), "file", &[]), waited(2));
    assert!(start.elapsed() >= Duration::from_secs(2));
    User::new().assert_fails(&limited(300), &[], "try again in 300 s");
}

#[test]
fn a_refusal_is_not_retried() {
    for (status, code) in [(401, ""), (403, "GatedRepo"), (404, "RepoNotFound")] {
        let hub = Mock::new(move |_| Reply::page(status, "").with("X-Error-Code", code));
        User::new().assert_fails(&hub, &[], "the Hub has no model tiny/bert");
        assert_eq!(hub.requests().len(), 1);
    }
}

#[test]
fn a_body_of_another_size_is_refused() {
    let hub = Mock::on_get(|request| match request.earlier {
        0 => Reply::page(200, "sign in"),
        1 => Reply::page(
            200,
            "a page that is longer than the file which was asked for",
        ),
        2 => Reply::file().cut(),
        _ => Reply::file().cut().without("Content-Length"),
    });
    User::new().assert_fails(&hub, &[], "not the 30 bytes");
    let hub = Mock::new(|_| Reply::file().cut().without("Content-Length"));
    User::new().assert_fails(&hub, &[], "does not state the file's size");
}

#[test]
fn an_answer_that_is_not_the_hubs_is_refused() {
    for header in ["ETag", "X-Repo-Commit"] {
        let hub = Mock::new(move |_| Reply::file().without(header));
        User::new().assert_fails(&hub, &[], "check HF_ENDPOINT");
        let hub = Mock::new(move |_| Reply::file().with(header, "../up"));
        User::new().assert_fails(&hub, &[], "not a valid name");
    }
}

#[test]
fn a_silent_hub_times_out() {
    let hub = Mock::new(|_| Reply::silence());
    let variables = [("HF_HUB_ETAG_TIMEOUT", "1")];
    User::new().assert_fails(&hub, &variables, "timed out: HF_HUB_ETAG_TIMEOUT");
}

#[test]
fn a_stalled_download_times_out() {
    let hub = Mock::on_get(|request| match request.earlier {
        0 => Reply::silence(),
        _ => Reply::file().cut().stalling(),
    });
    User::new().assert_fails(&hub, IMPATIENT, "after 5 of 30 bytes, the Hub timed out");
}

#[test]
fn a_slow_download_does_not_time_out() {
    let hub = Mock::on_get(|_| Reply::file().taking(Duration::from_secs(2)));
    assert_eq!(User::new().get(&hub, "file", IMPATIENT), CONTENTS);
}
