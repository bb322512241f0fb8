//! Flex's tensors, of any rank and kind, as a plan needs them.

use burn::backend::Flex;
use burn::backend::flex::{FlexDevice, FlexTensor, Layout};
use burn::backend::ops::{
    ConvOptions, ConvTransposeOptions, FloatTensorOps, IntTensorOps, ModuleOps,
};
use burn::tensor::{DType, Device, IntDType, Shape, Tensor, TensorData};
use burn_ir::{HandleKind, OperationIr, TensorIr, TensorStatus};
use burn_router::TensorInterpreter;
use quantlane::{
    Activation, Array, Context, Conv2dOptions, Error, Output, Pool2dOptions, QEmbedding, QParams,
    Quantized, Result, View,
};
use quantlane_model::graph::{Runtime, Strided, Type};
use quantlane_model::{Backend, Data, FloatType, Images, Work};
use smallvec::SmallVec;

use super::kinds::{by_kind, dtype_of, from_flex, to_flex};
use super::panics::OP;
use crate::backend::{self, Burn, float_type};
use crate::context::context;
use crate::operand::{Element, Operand, tensor_of, with_element};

/// Tensors whose rank is known only at run time.
pub(super) struct Dynamic;

fn operand<'a>(op: &'static str, name: &'static str, tensor: &'a mut FlexTensor) -> Operand<'a> {
    Operand { op, name, tensor }
}

impl Backend for Dynamic {
    type Floats = FlexTensor;
    type Codes = FlexTensor;
    type Error = Error;

    fn apply<const N: usize>(
        op: &'static str,
        names: &'static [&'static str],
        operands: [Data<Self>; N],
        work: Work,
    ) -> Result<Data<Self>> {
        let dtype = match &operands[0] {
            Data::Floats(x) => Self::dtype(x),
            Data::Codes(_) => FloatType::F32,
        };
        let mut tensors = operands.map(|operand| match operand {
            Data::Floats(x) => (cast(x, FloatType::F32), None),
            Data::Codes(x) => (x.codes().clone(), Some(*x.params())),
        });
        let operands = tensors
            .iter_mut()
            .zip(names)
            .map(|((x, params), name)| (operand(op, name, x), *params));
        let operands = SmallVec::<[_; 3]>::from_iter(operands);
        let inputs = operands
            .iter()
            .map(|(x, params)| x.input(*params))
            .collect::<Result<SmallVec<[_; 3]>>>()?;
        Ok(match work(&context()?, &inputs)? {
            Output::Floats(y) => Data::Floats(cast(tensor_of(y, DType::F32), dtype)),
            Output::Codes(y) => {
                let params = *y.params();
                Data::Codes(Quantized::new(tensor_of(y.into_codes(), DType::U8), params))
            }
        })
    }

    fn read<R>(
        x: &FlexTensor,
        mut read: impl FnMut(&Context, &View<f32>) -> Result<R>,
    ) -> Result<R> {
        read(
            &context()?,
            &operand(OP, "x", &mut cast(x.clone(), FloatType::F32)).view()?,
        )
    }

    fn shape(x: &FlexTensor) -> Vec<usize> {
        x.layout().shape().to_vec()
    }

    fn dtype(x: &FlexTensor) -> FloatType {
        float_type(x.dtype())
    }

    fn cast(x: FlexTensor, dtype: FloatType) -> Result<FlexTensor> {
        Ok(cast(x, dtype))
    }

    fn narrow(x: &FlexTensor, axis: usize, start: usize, len: usize) -> Result<FlexTensor> {
        Ok(x.narrow(axis, start, len))
    }

    fn cat(parts: Vec<FlexTensor>, axis: usize) -> Result<FlexTensor> {
        Ok(Flex::float_cat(parts, axis))
    }

    fn add(a: FlexTensor, b: FlexTensor) -> Result<FlexTensor> {
        Ok(Flex::float_add(a, b))
    }

    fn multiply(a: FlexTensor, b: FlexTensor) -> Result<FlexTensor> {
        Ok(Flex::float_mul(a, b))
    }

    /// On the kernel, so that its bits do not depend on whether a layer has fused it.
    fn activate(mut x: FlexTensor, activation: Activation) -> Result<FlexTensor> {
        let op = "activate";
        match activation {
            Activation::None => return Ok(x),
            Activation::Relu => {
                if let Some(mut values) = operand(op, "x", &mut x).view_mut::<f32>() {
                    quantlane::relu_inplace(&context()?, &mut values)?;
                    return Ok(x);
                }
            }
            _ => {}
        }
        let y = Self::read(&x, |cx, x| quantlane::activate(cx, x, activation))?;
        Ok(cast(tensor_of(y, DType::F32), Self::dtype(&x)))
    }
}

fn cast(x: FlexTensor, dtype: FloatType) -> FlexTensor {
    if Dynamic::dtype(&x) == dtype {
        x
    } else {
        Flex::float_cast(x, backend::dtype_of(dtype))
    }
}

/// Runs `step` on a batch of images as Burn's own tensor.
fn typed(x: FlexTensor, step: impl FnOnce(Tensor<4>) -> Result<Tensor<4>>) -> Result<FlexTensor> {
    step(Tensor::from_dispatch(from_flex(x))).map(|y| to_flex(y.into_dispatch()))
}

impl Images for Dynamic {
    fn codes_shape(x: &FlexTensor) -> Vec<usize> {
        Self::shape(x)
    }

    fn relu(x: FlexTensor) -> Result<FlexTensor> {
        Self::activate(x, Activation::Relu)
    }

    fn cat_codes(parts: &[&Quantized<FlexTensor>], output: QParams) -> Result<FlexTensor> {
        let part = |x: &&Quantized<FlexTensor>| {
            Quantized::new(
                Tensor::from_dispatch(from_flex(x.codes().clone())),
                *x.params(),
            )
        };
        let parts = Vec::from_iter(parts.iter().map(part));
        Burn::<4>::cat_codes(&Vec::from_iter(&parts), output).map(|y| to_flex(y.into_dispatch()))
    }

    fn select(x: FlexTensor, places: [Vec<u32>; 2]) -> Result<FlexTensor> {
        typed(x, |x| Burn::<4>::select(x, places))
    }

    fn avg_pool(x: FlexTensor, options: Pool2dOptions, factors: Vec<f32>) -> Result<FlexTensor> {
        typed(x, |x| Burn::<4>::avg_pool(x, options, factors))
    }

    fn max_pool(x: FlexTensor, options: Pool2dOptions) -> Result<FlexTensor> {
        typed(x, |x| Burn::<4>::max_pool(x, options))
    }

    fn mean(x: FlexTensor) -> Result<FlexTensor> {
        typed(x, Burn::<4>::mean)
    }
}

impl Runtime for Dynamic {
    type Native = OperationIr;

    fn interpret(op: &OperationIr, operands: impl Iterator<Item = FlexTensor>) -> Vec<FlexTensor> {
        let mut interpreter = TensorInterpreter::<Flex>::new(FlexDevice);
        for (place, x) in op.inputs().zip(operands) {
            interpreter.register_tensor_to_device(
                place.id,
                by_kind(
                    x.dtype(),
                    [HandleKind::Float, HandleKind::Int, HandleKind::Bool],
                )(x),
            );
        }
        interpreter.register_op(op.clone());
        let take = |place: &TensorIr| {
            interpreter.get_tensor_handle(&TensorIr {
                status: TensorStatus::ReadWrite,
                ..place.clone()
            })
        };
        let result = |handle| match handle {
            HandleKind::<Flex>::Float(y) | HandleKind::Int(y) | HandleKind::Bool(y) => y,
            HandleKind::Quantized(_) => unreachable!("capture records no quantized tensor"),
        };
        op.outputs().map(take).map(result).collect()
    }

    /// The variant inside the operation's family.
    fn describe(op: &OperationIr) -> String {
        let text = format!("{op:?}");
        let wrappers = text.split("OpIr").next().unwrap_or_default();
        wrappers
            .rsplit(['(', ' '])
            .nth(1)
            .unwrap_or(wrappers)
            .to_owned()
    }

    fn layout(x: &FlexTensor) -> Strided {
        let layout = x.layout();
        Strided {
            offset: layout.start_offset(),
            shape: layout.shape()[..].into(),
            strides: layout.strides().into(),
        }
    }

    fn with_layout(
        x: FlexTensor,
        Strided {
            offset,
            shape,
            strides,
        }: Strided,
    ) -> FlexTensor {
        // Flex takes a tensor for strided if any axis has no stride, even one of a single element.
        let strides = strides
            .iter()
            .zip(&shape)
            .map(|(&stride, &len)| if len == 1 { stride.max(1) } else { stride });
        x.with_layout(Layout::new(
            Shape::from(&shape[..]),
            strides.collect(),
            offset,
        ))
    }

    fn compact(mut x: FlexTensor) -> FlexTensor {
        fn copy<T: Element>(x: &Operand) -> Result<FlexTensor> {
            let values = x.bits::<T>()?;
            Ok(tensor_of(
                Array::new(values.to_vec(&context()?)?, values.shape())?,
                x.tensor.dtype(),
            ))
        }
        let (layout, size) = (x.layout(), x.dtype().size());
        if layout.is_contiguous()
            && layout.start_offset() == 0
            && layout.num_elements() * size == x.bytes().len()
        {
            return x;
        }
        let own = operand(OP, "x", &mut x);
        let copied = match size {
            1 => copy::<u8>(&own),
            2 => copy::<i16>(&own),
            4 => copy::<i32>(&own),
            _ => copy::<i64>(&own),
        };
        copied.unwrap_or_else(|error| panic!("{error}"))
    }

    fn from_values(values: Vec<f32>, shape: &[usize], dtype: Type) -> FlexTensor {
        let data = TensorData::new(values, shape.to_vec());
        match dtype {
            Type::Bool => Flex::float_not_equal_elem(
                FlexTensor::from_data(data),
                0f32.into(),
                Device::flex().settings().bool_dtype,
            ),
            _ => FlexTensor::from_data(data.convert_dtype(dtype_of(dtype))),
        }
    }

    fn values(x: &FlexTensor) -> Vec<f64> {
        x.clone().into_data().iter().collect()
    }

    fn choose(mask: FlexTensor, chosen: FlexTensor, other: FlexTensor) -> FlexTensor {
        Flex::float_mask_where(other, mask, chosen)
    }

    fn matmul(a: FlexTensor, b: FlexTensor) -> FlexTensor {
        Flex::float_matmul(a, b)
    }

    fn convolve(
        x: FlexTensor,
        weight: FlexTensor,
        bias: Option<FlexTensor>,
        options: Conv2dOptions,
    ) -> FlexTensor {
        let [top, left, bottom, right] = options.padding;
        let options = ConvOptions::new_with_padding(
            options.stride,
            [(top, bottom), (left, right)],
            options.dilation,
            options.groups,
        );
        Flex::conv2d(x, weight, bias, options)
    }

    fn convolve_transposed(
        x: FlexTensor,
        weight: FlexTensor,
        bias: Option<FlexTensor>,
        o: quantlane::ConvTransposeOptions,
    ) -> FlexTensor {
        Flex::conv_transpose2d(
            x,
            weight,
            bias,
            ConvTransposeOptions::new(o.stride, o.padding, o.output_padding, o.dilation, o.groups),
        )
    }

    fn rows(table: FlexTensor, ids: FlexTensor) -> FlexTensor {
        Flex::float_select(table, 0, ids)
    }

    fn look_up(table: &QEmbedding, ids: FlexTensor) -> Result<FlexTensor> {
        let mut ids = if ids.dtype() == DType::I32 {
            ids
        } else {
            Flex::int_cast(ids, IntDType::I64)
        };
        let ids = operand("Embedding", "ids", &mut ids);
        let rows =
            with_element!(ids, I in [i32, i64] => table.forward(&context()?, &ids.view::<I>()?));
        Ok(tensor_of(rows?, DType::F32))
    }
}
