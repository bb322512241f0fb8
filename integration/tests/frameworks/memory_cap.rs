//! A result that the machine might hold, but the process may not, is an error and not an abort.

use std::io::Write;

use quantlane as ql;
use quantlane::{
    Activation, Context, Element, ErrorKind, Overflow, QParams, Quantized, ScatterMode, View,
};

use crate::bad_input::assert_refuses_cubes;
use crate::child::alone;
use crate::framework::Tensor;

in_both_frameworks!(adapters_refuse);

const CAP: libc::rlim_t = 4 << 30;
/// A cube of bytes with this side is twice the cap.
const SIDE: usize = 1 << 11;

#[allow(unsafe_code)]
fn capped(check: impl FnOnce()) {
    alone(|| {
        let mut limit = libc::rlimit {
            rlim_cur: CAP,
            rlim_max: CAP,
        };
        // SAFETY: both calls get a valid `rlimit`.
        unsafe {
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
            assert_eq!(libc::getrlimit(libc::RLIMIT_AS, &mut limit), 0);
        }
        if limit.rlim_cur == CAP {
            check();
        } else {
            // As under qemu. Straight to the stream, which the test harness does not capture.
            let notice = b"skipped a memory cap test: this system ignores RLIMIT_AS\n";
            std::io::stderr().write_all(notice).unwrap();
        }
    });
}

fn adapters_refuse<T: Tensor>() {
    capped(|| assert_refuses_cubes::<T>(SIDE));
}

fn broadcast<T: Element>(value: &[T; 1], shape: [usize; 3]) -> View<'_, T> {
    View::strided(value, 0, &shape, &[0; 3]).unwrap()
}

#[test]
fn kernels_refuse() {
    capped(|| {
        let (cx, unit) = (&Context::new().unwrap(), QParams::u8(1.0, 0).unwrap());
        let (floats, bytes) = (
            &broadcast(&[1f32], [SIDE; 3]),
            &broadcast(&[1u8], [SIDE; 3]),
        );
        let codes = &Quantized::new(bytes.clone(), unit);
        let (index, updates) = (&View::from(&[0u8]), &broadcast(&[1u8], [1, SIDE, SIDE]));
        let errors = [
            ql::relu(cx, floats).err(),
            ql::leaky_relu(cx, floats, 0.5).err(),
            ql::quantized_relu(cx, codes).err(),
            ql::widening_sub(cx, bytes, bytes, Overflow::Wrap).err(),
            ql::quantized_add(cx, codes, codes, unit, Activation::None).err(),
            ql::quantized_sub(cx, codes, codes, unit, Activation::None).err(),
            ql::quantize::<u8, _>(cx, floats, unit).err(),
            ql::dequantize(cx, codes).err(),
            ql::scatter(cx, bytes, 0, index, updates, ScatterMode::Add).err(),
            ql::interleave_4x4(cx, bytes).err(),
            ql::deinterleave_4x4(cx, bytes, 4 * SIDE).err(),
        ];
        let kinds = errors.map(|error| error.map(|error| error.kind()));
        assert_eq!(kinds, [Some(ErrorKind::Allocation); 11]);
    });
}

/// Takes the address space that is left, all but 8 to 9 MiB of it, until dropped.
fn ballast() -> Vec<Vec<u8>> {
    let mut blocks = Vec::with_capacity(1 << 14);
    let mut take = |len| {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(len).is_ok() && {
            blocks.push(block);
            true
        }
    };
    assert!(take(8 << 20));
    while take(1 << 20) {}
    blocks.swap_remove(0);
    blocks
}

#[test]
fn models_refuse_when_memory_runs_out() {
    capped(|| {
        // Every buffer below has 16 MiB or more.
        let (cx, side) = (&Context::new().unwrap(), 4096);
        let flat =
            |shape: &[usize]| View::strided(&[1f32], 0, shape, &vec![0; shape.len()]).unwrap();
        let floats = flat(&[side, side]);
        let weights = ql::QWeights::from_float(cx, &floats, None, None).unwrap();
        let layer = ql::QLinear::new(cx, &weights).unwrap();
        let filters = View::new(weights.codes(), &[side, side, 1, 1]).unwrap();
        let mut file = ql::ModelFile::new();
        file.insert_tensor("table", &flat(&[side, 1024])).unwrap();
        file.insert_linear("fc", &layer).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        let conv = ql::QWeights::new(vec![1; 16], &[16, 1, 1, 1], &[1.0], None).unwrap();
        let conv = ql::QConv2d::new(cx, &conv, Default::default()).unwrap();
        let conv =
            conv.with_options(ql::LayerOptions::new().with_output(QParams::u8(1.0, 0).unwrap()));
        let image = conv
            .unwrap()
            .forward_quantized(cx, &flat(&[1, 1, 1024, 1024]));
        let image = image.unwrap().into_codes();
        assert!(image.is_channels_last());

        let ballast = ballast();
        let saved = file.save(&path);
        let errors = [
            ql::ModelFile::load(&path).err(),
            file.to_bytes().err(),
            file.tensor("table").err(),
            file.linear(cx, "fc").err(),
            file.insert_linear("other", &layer).err(),
            layer.try_to_weights().err(),
            ql::QWeights::from_float(cx, &floats, None, None).err(),
            ql::PackedFilters::new(cx, &filters, &[0], Default::default()).err(),
            // Last, since it frees the image.
            image.try_into_vec().err(),
        ];
        drop(ballast);
        saved.expect("saving needs no copy");
        let kinds = errors.map(|error| error.map(|error| error.kind()));
        assert_eq!(kinds, [Some(ErrorKind::Allocation); 9]);
    });
}
