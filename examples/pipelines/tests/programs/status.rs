//! The exit status tells of a skipped input, whoever still listens, and of a bad environment.

use std::io;
use std::process::Stdio;

use super::Sandbox;
use crate::{CLASSIFY, EMBED, RERANK};

fn pipe(closed: bool) -> Stdio {
    match closed {
        true => io::pipe().unwrap().1.into(),
        false => Stdio::null(),
    }
}

#[test]
fn a_closed_stream_changes_no_exit_status() {
    for (program, model, [whole, damaged]) in [
        (CLASSIFY, "vit", ["model/photo.png", "bad model/photo.png"]),
        (EMBED, "sentence", ["--file good", "--file bad"]),
        (
            RERANK,
            "reranker",
            ["--query dog --file good", "--query dog --file bad"],
        ),
    ] {
        let sandbox = Sandbox::new(program, model);
        sandbox.write("good", "cat\n");
        sandbox.write("bad", b"caf\xe9\ncat\n");
        for flags in ["", "--json --compare"] {
            for (stdout, stderr) in [(false, true), (true, false), (true, true)] {
                for (input, expected) in [(whole, 0), (damaged, 1)] {
                    let mut command = sandbox.command(&format!("--model model {flags} {input}"));
                    let status = command.stdout(pipe(stdout)).stderr(pipe(stderr)).status();
                    assert_eq!(
                        status.unwrap().code(),
                        Some(expected),
                        "{command:?}, closed: {stdout}, {stderr}"
                    );
                }
            }
        }
    }
}

#[test]
fn an_unknown_instruction_set_is_not_blamed_on_the_model() {
    for program in [CLASSIFY, EMBED, RERANK] {
        Sandbox::empty(program)
            .run_with(&[("QUANTLANE_ISA", "abacus")], "--model .", &[])
            .assert_fails_with("error: QUANTLANE_ISA: ");
    }
}
