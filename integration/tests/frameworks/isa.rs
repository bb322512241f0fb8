//! `QUANTLANE_ISA`. A process reads it once, so each setting is tried in a child.

use std::env;
use std::process::Command;

use quantlane::{ErrorKind, Isa};

use crate::framework::Tensor;
use crate::host::{DType, Host};
use crate::op::Op;

in_both_frameworks!(
    an_available_set_is_used,
    an_unknown_or_missing_set_is_an_error
);

const CHILD: &str = "QUANTLANE_TEST_CHILD";

/// Reruns the current test once for each setting. In those reruns, calls `check` with the setting.
fn with_each_setting(settings: impl Iterator<Item = String>, check: impl FnOnce(&str)) {
    if let Ok(setting) = env::var(CHILD) {
        return check(&setting);
    }
    let thread = std::thread::current();
    let test = thread
        .name()
        .expect("the harness names a thread after its test");
    for setting in settings {
        let mut child = this_program();
        child
            .args([test, "--exact"])
            .env(CHILD, &setting)
            .env("QUANTLANE_ISA", &setting);
        let output = child.output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && report.contains(" 1 passed"),
            "{setting}: {report}"
        );
    }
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

fn an_available_set_is_used<T: Tensor>() {
    with_each_setting(Isa::available().map(|isa| isa.to_string()), |setting| {
        let y = T::ours(&Op::Relu, &[T::new(&Host::row(DType::F32, [-1, 2]))]).unwrap();
        assert_eq!(y.read().values, [0.0, 2.0]);
        assert_eq!(Isa::selected().unwrap().to_string(), setting);
    });
}

fn an_unknown_or_missing_set_is_an_error<T: Tensor>() {
    let missing = Isa::ALL
        .iter()
        .filter(|isa| !isa.is_available())
        .map(Isa::to_string);
    with_each_setting(missing.chain(["abacus".to_owned()]), |setting| {
        let host = Host::row(DType::F32, [-1, 2]);
        let mut x = T::new(&host);
        let new = T::ours(&Op::Interleave, &[x.clone()]).map(drop);
        for refusal in [new, x.ours_inplace(&Op::Relu, &[])].map(Result::unwrap_err) {
            assert_eq!(refusal.kind, ErrorKind::Isa);
            assert!(refusal.message.contains(setting), "{}", refusal.message);
        }
        assert_eq!(x.read(), host);
    });
}
