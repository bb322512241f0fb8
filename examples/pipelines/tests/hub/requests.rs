//! What is asked of whom: redirects, tokens and settings.

use std::fs;

use crate::mock::{COMMIT, CONTENTS, Mock, Reply};
use crate::user::User;

fn linked(location: &str) -> Reply {
    Reply::redirect(location)
        .with("X-Repo-Commit", COMMIT)
        .with("X-Linked-ETag", "\"linked\"")
}

fn all_carry(mock: &Mock, authorization: Option<&str>) -> bool {
    let requests = mock.requests();
    let mut seen = requests.iter().map(|request| &request.authorization);
    !requests.is_empty() && seen.all(|seen| seen.as_deref() == authorization)
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let store = Mock::new(|_| Reply::page(200, CONTENTS));
    let location = format!("{}/blob?signed=1", store.url);
    let hub = Mock::new(move |request| match request.path.as_str() {
        "/tiny/bert/resolve/main/file" => Reply::redirect("/renamed"),
        _ => linked(&location).with("X-Linked-Size", CONTENTS.len()),
    });
    let user = User::new();
    assert_eq!(user.get(&hub, "file", &[("HF_TOKEN", "test")]), CONTENTS);
    assert!(all_carry(&hub, Some("Bearer test")) && all_carry(&store, None));
    assert!(user.cache().join("blobs/linked").is_file());
}

#[test]
fn a_redirect_without_a_size_is_followed_for_it() {
    let hub = |reply: fn() -> Reply| {
        Mock::new(move |request| match request.path.as_str() {
            "/small" => reply(),
            _ => linked("/small"),
        })
    };
    let whole = hub(|| Reply::page(200, CONTENTS));
    assert_eq!(User::new().get(&whole, "file", &[]), CONTENTS);
    User::new().assert_fails(&hub(|| Reply::page(404, "")), &[], "404 Not Found");
}

#[test]
fn endless_redirects_are_an_error() {
    let again = |_: &_| Reply::redirect("/again");
    for hub in [Mock::new(again), Mock::on_get(again)] {
        User::new().assert_fails(&hub, &[], "redirects more than");
    }
}

#[test]
fn a_stored_token_is_sent_unless_that_is_turned_off() {
    for (off, sent) in [("0", Some("Bearer stored")), ("1", None)] {
        let (user, hub) = (User::new(), Mock::healthy());
        fs::write(user.home().join("token"), "stored\r\n").unwrap();
        let variables = [("HF_HOME", "~"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", off)];
        assert_eq!(user.get(&hub, "file", &variables), CONTENTS);
        assert!(all_carry(&hub, sent));
    }
}

#[test]
fn an_endpoint_may_have_a_path_and_names_are_escaped() {
    let hub = Mock::healthy();
    let endpoint = format!("{}/mirror/", hub.url);
    let variables = [("HF_ENDPOINT", endpoint.as_str())];
    assert_eq!(User::new().get(&hub, "a b/c#d", &variables), CONTENTS);
    let path = "/mirror/tiny/bert/resolve/main/a%20b/c%23d";
    assert_eq!(hub.requests()[0].path, path);
}

#[test]
fn a_bad_setting_is_named_and_any_timeout_fits() {
    let hub = Mock::healthy();
    for name in [
        "HF_ENDPOINT",
        "HF_HUB_ETAG_TIMEOUT",
        "HF_HUB_DOWNLOAD_TIMEOUT",
    ] {
        User::new().assert_fails(&hub, &[(name, "soon")], &format!("{name} is \"soon\""));
    }
    let forever = u64::MAX.to_string();
    let variables = [("HF_HUB_ETAG_TIMEOUT", forever.as_str())];
    assert_eq!(User::new().get(&hub, "file", &variables), CONTENTS);
}
