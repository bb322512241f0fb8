//! Asking for a file in a process of its own, since the downloader reads the environment.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use quantlane_example_pipelines::hub::{self, Source};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::mock::{CONTENTS, Mock};

/// The process that [`User::command`] starts. It reports on stderr, which the harness leaves alone.
#[test]
#[ignore = "the other tests start it"]
fn child() {
    let names = env::var("TEST_FILE").unwrap_or_default();
    names.split_terminator(',').for_each(get);
    hub::remove_scratch();
}

fn get(name: &str) {
    let model = env::var("TEST_MODEL").unwrap();
    let outcome = Source::resolve(&model).and_then(|source| match name.strip_suffix('?') {
        Some(name) => source.optional_file(name),
        None => source.file(name).map(Some),
    });
    match outcome {
        Ok(Some(path)) => eprint!("{}", String::from_utf8_lossy(&fs::read(path).unwrap())),
        Ok(None) => eprint!("none"),
        Err(error) => eprint!("error: {error:#}"),
    }
}

/// Someone with an empty home folder.
pub struct User(TempDir);

impl User {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }

    /// The folder of `tiny/bert` in the default cache.
    pub fn cache(&self) -> PathBuf {
        self.home()
            .join(".cache/huggingface/hub/models--tiny--bert")
    }

    /// Asks `hub` for the file `name` of `tiny/bert`. A final `?` makes it optional, and commas part
    /// several.
    pub fn command(&self, hub: &Mock, name: &str) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "user::child", "--ignored", "--nocapture"]);
        for (variable, _) in env::vars_os() {
            let upper = variable.to_string_lossy().to_uppercase();
            let prefixes = ["HF_", "HUGGING", "TRANSFORMERS_", "XDG_"];
            if upper.ends_with("_PROXY") || prefixes.iter().any(|start| upper.starts_with(start)) {
                command.env_remove(variable);
            }
        }
        command
            .current_dir(self.home())
            .envs([("HOME", self.home()), ("USERPROFILE", self.home())])
            .envs([("TEST_MODEL", "tiny/bert"), ("TEST_FILE", name)])
            .env("HF_ENDPOINT", &hub.url)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        command
    }

    /// The file's contents, `none` or the error, after any warnings.
    pub fn get(&self, hub: &Mock, name: &str, variables: &[(&str, &str)]) -> String {
        report(self.command(hub, name).envs(variables.iter().copied()))
    }

    /// Asserts that a download fails with `words`, leaves no file, and spoils no later one.
    #[track_caller]
    pub fn assert_fails(&self, hub: &Mock, variables: &[(&str, &str)], words: &str) {
        assert_error(&self.get(hub, "file?", variables), words);
        let entries = WalkDir::new(self.cache()).into_iter().flatten();
        let left: Vec<_> = entries.filter(|entry| !entry.path().is_dir()).collect();
        assert!(left.is_empty(), "{left:?}");
        assert_eq!(self.get(&Mock::healthy(), "file", &[]), CONTENTS);
    }
}

pub fn report(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
pub fn assert_error(report: &str, words: &str) {
    assert!(
        report.starts_with("error: ") && report.contains(words),
        "{report}"
    );
}
