//! Downloads, against a stand-in for the Hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::thread;

use super::{Outcome, Sandbox, TEXTS};

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves `folder` as `tiny/bert`. Like the Hub, it answers 401 for any other repository.
fn serve(folder: PathBuf) -> SocketAddr {
    let (listener, address) = listen();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request[0].split(' ').nth(1).unwrap();
            let file = path.strip_prefix("/tiny/bert/resolve/");
            let name = file.and_then(|file| Some(file.split_once('/')?.1));
            let (status, body) = match name.map(|name| fs::read(folder.join(name))) {
                Some(Ok(body)) => ("200 OK", body),
                Some(Err(_)) => ("404 Not Found", Vec::new()),
                None => ("401 Unauthorized", Vec::new()),
            };
            let (etag, commit, length) = (path.replace('/', "-"), "a".repeat(40), body.len());
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nETag: \"{etag}\"\r\n\
                 X-Repo-Commit: {commit}\r\nContent-Length: {length}\r\n\r\n"
            );
            stream.write_all(head.as_bytes()).unwrap();
            if request[0].starts_with("GET") {
                stream.write_all(&body).unwrap();
            }
        }
    });
    address
}

/// An address that nothing listens on.
fn closed() -> SocketAddr {
    listen().1
}

fn embed_from(sandbox: &Sandbox, hub: SocketAddr, model: &str) -> Outcome {
    let mut command = sandbox.command("--model");
    command
        .arg(model)
        .env_remove("HF_HUB_OFFLINE")
        .env("NO_PROXY", "127.0.0.1");
    Outcome::of(
        command
            .env("HF_ENDPOINT", format!("http://{hub}"))
            .arg("--json")
            .args(TEXTS),
    )
}

#[test]
fn a_downloaded_model_then_runs_from_the_cache() {
    let sandbox = Sandbox::bert();
    let expected = sandbox.embed("model", &[]).quiet();
    assert_eq!(
        embed_from(&sandbox, serve(sandbox.path("model")), "tiny/bert"),
        expected
    );
    assert_eq!(embed_from(&sandbox, closed(), "tiny/bert"), expected);
    assert_eq!(sandbox.embed("tiny/bert", &[]), expected);
}

#[test]
fn a_model_that_cannot_be_found_gets_one_line() {
    let sandbox = Sandbox::bert();
    let hub = serve(sandbox.path("model"));
    embed_from(&sandbox, hub, "tiny/other").assert_fails_with("the Hub has no model tiny/other");
    embed_from(&sandbox, closed(), "tiny/bert").assert_fails_with("cannot reach the Hub");
    sandbox
        .embed("tiny/bert", &[])
        .assert_fails_with("HF_HUB_OFFLINE is set");
    for path in [
        "./missing",
        "../missing",
        "a/b/c",
        "saved",
        "out/saved.safetensors",
        "",
    ] {
        sandbox
            .embed(path, &[])
            .assert_fails_with("is no file or folder");
    }
}
