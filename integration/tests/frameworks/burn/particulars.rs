//! What only Burn has: buffers that change hands, Bool and quantized kinds, and its modules.

use burn::backend::Flex;
use burn::module::Module;
use burn::tensor::quantization::QuantScheme;
use burn::tensor::{self as bt, Bool, Device, IndexingUpdateOp, Int};
use burn_nn::{Linear, LinearConfig};
use quantlane_burn::{
    self as ql, Activation, ErrorKind, Overflow, QParams, Quantized, Result, ScatterMode,
};

use super::Burn;
use crate::builtin::builtin;
use crate::framework::Tensor;
use crate::host::DType::{self, F32, F64, I16, I64, U8};
use crate::host::{Host, Shape};
use crate::layouts::Layout;
use crate::op::{Op, Params, qparams};

const SHAPE: Shape = [2, 3, 4];

/// The operations that can write to their first operand, with its type.
fn reusers() -> [(Op, DType); 6] {
    [
        (Op::Relu, F32),
        (Op::Relu, I16),
        (Op::LeakyRelu(0.5), F32),
        (Op::QuantizedRelu(Params::Tensor(qparams(U8, 1.0, 100))), U8),
        (Op::scatter(1, &[2, 0, 2], ScatterMode::Add), F32),
        (Op::scatter(1, &[2, 0, 2], ScatterMode::Overwrite), I16),
    ]
}

type Form = fn(Burn, &Op, &[Burn]) -> Burn;

/// The two ways to give a tensor up: by value, and by `&mut`.
const FORMS: [Form; 2] = [
    |x, op, others| x.into_ours(op, others).unwrap(),
    |mut x, op, others| {
        x.ours_inplace(op, others).unwrap();
        x
    },
];

fn address(x: &Burn) -> *const u8 {
    let primitive = match x.clone() {
        Burn::Float(x) => x.try_into_primitive::<Flex>(),
        Burn::Int(x) => x.try_into_primitive::<Flex>(),
    };
    primitive.unwrap().bytes().as_ptr()
}

/// An operand that owns its buffer, the other operands, and the right result.
fn call(op: &Op, dtype: DType, layout: Layout) -> (Burn, [Burn; 1], Host) {
    let (x, updates) = (
        || layout.sample::<Burn>(dtype, SHAPE, 0),
        Burn::new(&Host::sample(dtype, SHAPE, 1)),
    );
    (x(), [updates.clone()], builtin(op, &[x(), updates]).read())
}

#[test]
fn a_unique_buffer_is_reused() {
    for layout in [
        Layout::Contiguous,
        Layout::Transposed(0, 2),
        Layout::Flipped,
    ] {
        for (op, dtype) in reusers() {
            for form in FORMS {
                let (x, others, expected) = call(&op, dtype, layout);
                let buffer = address(&x);
                let y = form(x, &op, &others);
                assert_eq!(
                    (address(&y), y.read()),
                    (buffer, expected),
                    "{op:?}, {layout:?}"
                );
            }
        }
    }
}

#[test]
fn a_shared_buffer_is_left_alone() {
    for (op, dtype) in reusers() {
        for form in FORMS {
            let (x, others, expected) = call(&op, dtype, Layout::Contiguous);
            let (kept, before) = (x.clone(), x.read());
            let y = form(x, &op, &others);
            assert_ne!(address(&y), address(&kept), "{op:?}");
            assert_eq!((y.read(), kept.read()), (expected, before), "{op:?}");
        }
    }
}

#[test]
fn a_unique_buffer_that_overlaps_itself_gives_the_right_result() {
    for layout in Layout::ALL.into_iter().filter(|layout| layout.overlaps()) {
        for (op, dtype) in reusers() {
            for form in FORMS {
                let (x, others, expected) = call(&op, dtype, layout);
                assert_eq!(form(x, &op, &others).read(), expected, "{op:?}, {layout:?}");
            }
        }
    }
}

#[test]
fn a_tracked_tensor_keeps_its_gradient_in_place() {
    let inputs = [Host::smooth(SHAPE, 0), Host::smooth(SHAPE, 1)];
    for (op, _) in reusers().into_iter().filter(|(_, dtype)| dtype.is_float()) {
        let operands = &inputs[..if matches!(op, Op::Scatter { .. }) {
            2
        } else {
            1
        }];
        let found = Burn::gradients(operands, |inputs| {
            let mut x = Burn::from(inputs[0].float() * -3.0);
            x.ours_inplace(&op, &inputs[1..]).unwrap();
            x
        });
        let expected = Burn::gradients(operands, |inputs| {
            builtin(
                &op,
                &[&[Burn::from(inputs[0].float() * -3.0)], &inputs[1..]].concat(),
            )
        });
        assert_eq!(found, expected, "{op:?}");
    }
}

/// An extension that lacks the autodiff selector panics there, even on integers.
#[test]
fn operations_without_gradients_run_on_an_autodiff_device() {
    let params = qparams(U8, 0.5, 3);
    let calls = [
        (Op::Relu, I16),
        (Op::WideningSub(Overflow::Saturate), I16),
        (Op::Quantize(Params::Tensor(params)), F32),
        (Op::Dequantize(Params::Tensor(params)), U8),
        (Op::QuantizedRelu(Params::Tensor(params)), U8),
        (Op::QuantizedAdd([params; 3], Activation::None), U8),
        (Op::scatter(0, &[1, 1], ScatterMode::Add), I16),
        (Op::Interleave, U8),
    ];
    for (op, dtype) in calls {
        let inputs = [0, 1].map(|seed| {
            Burn::on(
                &Device::flex().autodiff(),
                &Host::sample(dtype, SHAPE, seed),
            )
        });
        let y = Burn::ours(&op, &inputs).unwrap();
        assert_eq!(y.read(), builtin(&op, &inputs).read(), "{op:?}");
        assert!(y.device().is_autodiff(), "{op:?}");
    }
}

#[test]
fn scatter_in_place_may_read_its_own_storage() {
    let mut t = Burn::new(&Host::row(F32, [1, 2, 3, 4]));
    let head = t.narrow(2, 0, 2);
    t.ours_inplace(&Op::scatter(2, &[1, 2], ScatterMode::Add), &[head])
        .unwrap();
    assert_eq!(t.read().values, [1.0, 3.0, 5.0, 4.0]);
}

#[test]
fn overwrite_is_select_assign() -> Result<()> {
    let [x, updates] = [0, 1].map(|seed| Burn::new(&Host::sample(F64, SHAPE, seed)));
    let (index, x, updates) = (x.indices(&[2, 0, 2], I64), x.float(), updates.float());
    let ours = ql::scatter(
        x.clone(),
        1,
        index.clone(),
        updates.clone(),
        ScatterMode::Overwrite,
    )?;
    assert_eq!(
        ours.into_data(),
        x.select_assign(1, index, updates, IndexingUpdateOp::Assign)
            .into_data()
    );
    Ok(())
}

#[test]
fn an_index_may_be_a_strided_column_but_not_a_matrix() -> Result<()> {
    let device = Device::flex();
    let (x, updates) = (
        bt::Tensor::<1>::zeros([3], &device),
        bt::Tensor::<1>::from_data([1f32, 2.0], &device),
    );
    let matrix = bt::Tensor::<2, Int>::from_data([[9, 0], [9, 2]], &device);
    let scatter = |index| ql::scatter(x.clone(), 0, index, updates.clone(), ScatterMode::Add);
    let y = scatter(matrix.clone().narrow(1, 1, 1).flip([0]))?;
    assert_eq!(
        y.into_data().iter::<f32>().collect::<Vec<_>>(),
        [2.0, 0.0, 1.0]
    );
    assert_eq!(scatter(matrix).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn masks_interleave() -> Result<()> {
    let mask = bt::Tensor::<2, Bool>::from_data([[true, false], [true, true]], &Device::flex());
    let interleaved = ql::interleave_4x4(mask.clone())?;
    let bits: Vec<_> = interleaved
        .clone()
        .int()
        .into_data()
        .iter::<i32>()
        .collect();
    assert_eq!(bits, [1, 1, 0, 0, 0, 1, 0, 0]);
    assert_eq!(
        ql::deinterleave_4x4(interleaved, 2)?.into_data(),
        mask.into_data()
    );
    Ok(())
}

#[test]
fn burns_own_quantized_tensors_are_refused() {
    let plain = Burn::new(&Host::sample(F32, SHAPE, 0));
    let packed = Burn::from(plain.float().quantize_dynamic(&QuantScheme::default()));
    let scatter = Op::scatter(0, &[0, 1], ScatterMode::Add);
    let quantize = Op::Quantize(Params::Tensor(qparams(U8, 1.0, 0)));
    let refusal = |op, inputs: [&Burn; 2]| Burn::ours(op, &inputs.map(Burn::clone)).err().unwrap();
    for op in [
        &Op::Relu,
        &Op::LeakyRelu(0.5),
        &quantize,
        &scatter,
        &Op::Interleave,
    ] {
        assert_eq!(
            refusal(op, [&packed, &plain]).kind,
            ErrorKind::DType,
            "{op:?}"
        );
    }
    assert_eq!(refusal(&scatter, [&plain, &packed]).kind, ErrorKind::DType);
}

#[test]
fn bytes_that_burn_widened_get_a_hint() {
    let widened = bt::Tensor::<1, Int>::from_data([1u8], &Device::flex());
    let error = ql::widening_sub(widened.clone(), widened, Overflow::Wrap).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DType);
    assert!(error.to_string().contains("from_data"), "{error}");
}

#[test]
fn channels_last_images_add_as_row_major_ones_do() -> Result<()> {
    let pixels = Burn::new(&Host::row(U8, 0..120)).int();
    let image = pixels.reshape([2, 4, 5, 3]).permute([0, 3, 1, 2]);
    let codes = Quantized::new(image.clone(), QParams::u8(1.0, 0)?);
    let sum = ql::quantized_add(
        codes.clone(),
        codes.clone(),
        *codes.params(),
        Activation::None,
    )?;
    assert_eq!(
        sum.into_codes().into_data(),
        (image.clone() + image).into_data()
    );
    Ok(())
}

#[derive(Module, Debug)]
struct Block {
    before: ql::LeakyRelu,
    linear: Linear,
    after: ql::Relu,
}

#[test]
fn the_modules_drop_into_a_derived_module() -> Result<()> {
    let block = Block {
        before: ql::LeakyRelu::new(0.25),
        linear: LinearConfig::new(4, 5).init(&Device::flex()),
        after: ql::Relu::new(),
    };
    let x = Burn::new(&Host::sample(F32, SHAPE, 0));
    let ours = block
        .after
        .forward(block.linear.forward(block.before.forward(x.float())?))?;
    let twin = Burn::from(block.linear.forward(x.leaky_relu(0.25).float())).relu();
    assert_eq!(Burn::from(ours).read(), twin.read());
    assert_eq!(block.num_params(), 25);
    Ok(())
}
