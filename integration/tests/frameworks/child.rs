//! Running a test in a process of its own, for what a process sets or counts only once.

use std::env;
use std::process::{Command, Stdio};

const CHILD: &str = "QUANTLANE_TEST_CHILD";

/// Reruns the current test once for each setting, which lists environment variables as
/// `NAME=value NAME=value`. In those reruns, calls `check` with the setting.
pub fn with_each_setting(settings: impl IntoIterator<Item: AsRef<str>>, check: impl FnOnce(&str)) {
    if let Ok(setting) = env::var(CHILD) {
        return check(&setting);
    }
    let thread = std::thread::current();
    let test = thread
        .name()
        .expect("the harness names a thread after its test");
    for setting in settings {
        let setting = setting.as_ref();
        let variables = setting
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap());
        let mut child = this_program();
        child
            .args([test, "--exact"])
            .env(CHILD, setting)
            .envs(variables);
        let output = child.stderr(Stdio::inherit()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && report.contains(" 1 passed"),
            "{setting}: {}\n{report}",
            output.status
        );
    }
}

/// Runs `check` with no other test in its process, and four threads in each pool.
pub fn alone(check: impl FnOnce()) {
    with_each_setting(["RAYON_NUM_THREADS=4 CANDLE_NUM_THREADS=4"], |_| check());
}

/// Goes through Cargo's runner, if there is one: an emulated program cannot start itself.
fn this_program() -> Command {
    let prefix = format!("CARGO_TARGET_{}_", env::consts::ARCH.to_uppercase());
    let runner =
        env::vars().find(|(name, _)| name.starts_with(&prefix) && name.ends_with("_RUNNER"));
    let runner = runner.map(|(_, command)| command).unwrap_or_default();
    let mut words = runner
        .split_whitespace()
        .map(Into::into)
        .chain([env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}
