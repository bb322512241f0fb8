//! Text as people have it, and the pipes that it comes through.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::tiny::{MAX_SEQ_LENGTH, POSITIONS, Tiny};
use super::{Outcome, Sandbox, TEXTS};

impl Sandbox {
    fn embed_file(&self, bytes: impl AsRef<[u8]>) -> Outcome {
        self.write("in.txt", bytes);
        self.run("--model model", &["--json", "--file", "in.txt"])
    }

    fn spawn_on_pipes(&self) -> Child {
        let mut command = self.command("--model model");
        command.args(["--json", "--file", "-"]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }
}

#[test]
fn a_file_from_windows_gives_the_same_as_arguments() {
    let sandbox = Sandbox::bert();
    let expected = sandbox.embed("model", &[]).quiet();
    let text = format!("\u{FEFF}{}\r\n", TEXTS.join("\r\n\r\n"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(sandbox.embed_file(text), expected);
    assert_eq!(sandbox.embed_file(utf16), expected);
}

#[test]
fn an_invalid_line_is_named_and_the_rest_go_on() {
    let outcome = Sandbox::bert().embed_file(b"cat\n\ncaf\xE9\ndog\n");
    assert_eq!(outcome.inputs(), ["cat", "dog"]);
    assert_eq!(outcome.status, Some(1));
    assert!(
        outcome.stderr.contains("line 3 of in.txt is skipped"),
        "{outcome:?}"
    );
}

#[cfg(unix)]
#[test]
fn an_invalid_argument_is_named_and_the_rest_go_on() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let texts = [&b"caf\xE9"[..], b"dog"].map(OsStr::from_bytes);
    let outcome = Outcome::of(
        Sandbox::bert()
            .command("--model model")
            .arg("--json")
            .args(texts),
    );
    assert_eq!(
        (outcome.status, outcome.inputs()),
        (Some(1), vec!["dog".into()])
    );
    assert!(outcome.stderr.contains("text 1 is skipped"), "{outcome:?}");
}

#[test]
fn long_text_is_cut_to_the_models_length_with_a_warning() {
    let mut plain_bert = Tiny::new();
    plain_bert.json.remove("sentence_bert_config.json");
    for (tiny, length) in [(Tiny::new(), MAX_SEQ_LENGTH), (plain_bert, POSITIONS)] {
        let lines = [length - 3, length - 2, length - 1].map(|words| "cat ".repeat(words));
        let outcome = Sandbox::with_bert(&tiny).embed_file(lines.join("\n"));
        let warning = format!("warning: line 3 of in.txt is cut to the model's {length} tokens\n");
        assert_eq!((outcome.status, &outcome.stderr), (Some(0), &warning));
        let embeddings = outcome.embeddings();
        assert_ne!(embeddings[0], embeddings[1]);
        assert_eq!(embeddings[1], embeddings[2]);
    }
}

#[test]
fn only_the_start_of_a_huge_line_is_kept() {
    let outcome = Sandbox::bert().embed_file("cat ".repeat(1 << 20) + "\ndog");
    assert_eq!(outcome.inputs(), ["cat ".repeat(1 << 14), "dog".into()]);
    assert!(
        outcome
            .stderr
            .contains("line 1 of in.txt is read only up to 65536 bytes")
    );
}

#[test]
fn an_empty_or_missing_file_is_reported() {
    let sandbox = Sandbox::bert();
    let outcome = sandbox.embed_file("\n \n");
    assert_eq!(
        (&*outcome.stdout, &*outcome.stderr),
        ("", "warning: the input has no text\n")
    );
    sandbox
        .run("--model model", &["--file", "none.txt"])
        .assert_fails_with("cannot read none.txt");
    sandbox
        .run("--model model", &["--file", "model"])
        .assert_fails_with("cannot read model");
}

#[test]
fn a_pipe_is_answered_before_it_ends() {
    let sandbox = Sandbox::bert();
    let mut child = sandbox.spawn_on_pipes();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, answers) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(stdout)
            .lines()
            .try_for_each(|line| sender.send(line.unwrap()))
    });
    let ends = ["\n", "\r\n\r\n", "\n\u{a0}\u{a0}\n", "\r", "\n \t"];
    for (text, end) in ["a"].into_iter().chain(TEXTS).zip(ends) {
        stdin.write_all(format!("{text}{end}").as_bytes()).unwrap();
        // The limit only turns a hang into a failure.
        assert!(
            answers
                .recv_timeout(Duration::from_secs(300))
                .unwrap()
                .contains(text)
        );
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_closed_output_ends_the_program_quietly() {
    let sandbox = Sandbox::bert();
    let mut child = sandbox.spawn_on_pipes();
    drop(child.stdout.take());
    child
        .stdin
        .take()
        .unwrap()
        .write_all("cat\n".repeat(100).as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[test]
fn control_characters_are_escaped_in_text_and_kept_in_json() {
    let sandbox = Sandbox::bert();
    let (text, escaped) = ("cat\n\x1b[2J\u{9b}", r"cat\n\u{1b}[2J\u{9b}");
    for args in [&[text][..], &[text, "--query", text]] {
        let stdout = sandbox.run("--model model", args).quiet().stdout;
        assert!(stdout.ends_with(&format!("  {escaped}\n")), "{stdout}");
        assert!(!stdout.contains(['\x1b', '\u{9b}']), "{stdout}");
    }
    assert_eq!(
        sandbox.run("--model model", &["--json", text]).inputs(),
        [text]
    );
    sandbox
        .run("--model model", &["--file", text])
        .assert_fails_with(&format!("cannot read {escaped}: "));
}
