//! `QUANTLANE_ISA`. A process reads it once, so each setting is tried in a child.

use quantlane::{ErrorKind, Isa};

use crate::child::with_each_setting;
use crate::framework::Tensor;
use crate::host::{DType, Host};
use crate::op::Op;

in_both_frameworks!(
    an_available_set_is_used,
    an_unknown_or_missing_set_is_an_error
);

fn with_each_isa(names: impl Iterator<Item = String>, check: impl FnOnce(&str)) {
    const PREFIX: &str = "QUANTLANE_ISA=";
    let settings = names.map(|name| format!("{PREFIX}{name}"));
    with_each_setting(settings, |setting| check(&setting[PREFIX.len()..]));
}

fn an_available_set_is_used<T: Tensor>() {
    with_each_isa(Isa::available().map(|isa| isa.to_string()), |setting| {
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
    with_each_isa(missing.chain(["abacus".to_owned()]), |setting| {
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
