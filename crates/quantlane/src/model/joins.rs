//! Where values meet: their sum, their product, or their channels side by side.
//!
//! A join gives codes where it can, and floats otherwise. So it runs on whatever it is given.

use super::kernel::Kernel;
use super::layer::{Layer, State};
use super::spec::Builtin;
use super::tensors::{Data, FloatType, Images, Outcome};
use super::value::{Trace, Value, as_codes};
use crate::activation::Activation;
use crate::element::DType;
use crate::error::{Result, bail};
use crate::join::Join;
use crate::layout::broadcast;
use crate::ops::quantized_add::quantized_add;
use crate::ops::quantized_mul::quantized_mul;
use crate::quantized::{QParams, Quantized};

const OP: &str = "Join";

/// Whether [`quantized_add`] takes these scales. Terms that nearly cancel have a sum too fine for it.
pub(super) fn can_add(a: QParams, b: QParams, sum: QParams) -> bool {
    Join::new(
        OP,
        DType::U8,
        [("a", a), ("b", b)],
        1.0,
        sum,
        Activation::None,
    )
    .is_ok()
}

impl<F> State<F> {
    /// The parameters of a join's result, if it has any.
    pub(super) fn join_params(&self) -> Option<QParams> {
        match self.kernel {
            Some(Kernel::Join(params)) => params,
            _ => None,
        }
    }
}

impl<T: Images> Value<T> {
    /// The sum with `other`, by the join `layer`.
    pub fn join<F: Builtin>(&self, other: &Self, layer: &Layer<F>) -> Outcome<Self, T> {
        self.add(other, layer, [self, other].as_slice())
    }

    /// [`join`](Self::join), where only the `wanted` terms gain by being codes.
    pub(super) fn add<F: Builtin>(
        &self,
        other: &Self,
        layer: &Layer<F>,
        wanted: &[&Self],
    ) -> Outcome<Self, T> {
        let (activation, exact) = (
            layer.spec().activation,
            self.trace.exact || other.trace.exact,
        );
        broadcast(OP, &self.shape(), &other.shape()).map_err(|cause| layer.about(cause))?;
        let codes = |terms: &[&Quantized<T::Codes>], sum| {
            can_add(*terms[0].params(), *terms[1].params(), sum).then(|| {
                T::codes(OP, &[&self.data, &other.data], &|cx, x| {
                    let sum = quantized_add(cx, as_codes(&x[0]), as_codes(&x[1]), sum, activation);
                    sum.map(Quantized::into_codes)
                        .map_err(|cause| layer.about(cause))
                })
            })
        };
        Self::merge(&[self, other], wanted, layer, codes, |terms| {
            let [a, b] = terms.try_into().ok().expect("there are two");
            match activation {
                // A kernel turns a whole image to NaN for one, which candle's ReLU would make zeros.
                Activation::Relu if exact => T::relu(T::add(a, b, Activation::None)?),
                _ => T::add(a, b, activation),
            }
        })
    }

    /// The product with `other`, by the join `layer`.
    pub fn multiply<F: Builtin>(&self, other: &Self, layer: &Layer<F>) -> Outcome<Self, T> {
        check_plain(layer.spec().activation)
            .and_then(|()| broadcast(OP, &self.shape(), &other.shape()))
            .map_err(|cause| layer.about(cause))?;
        let codes = |_: &[&Quantized<T::Codes>], output| {
            Some(T::codes(OP, &[&self.data, &other.data], &|cx, x| {
                let product = quantized_mul(cx, as_codes(&x[0]), as_codes(&x[1]), output);
                product
                    .map(Quantized::into_codes)
                    .map_err(|cause| layer.about(cause))
            }))
        };
        Self::merge(&[self, other], &[self, other], layer, codes, |factors| {
            let [a, b] = factors.try_into().ok().expect("there are two");
            T::multiply(a, b)
        })
    }

    /// The channels of `parts` side by side, by the join `layer`.
    pub fn cat<F: Builtin>(parts: &[&Self], layer: &Layer<F>) -> Outcome<Self, T> {
        check_plain(layer.spec().activation)
            .and_then(|()| check_parts(&Vec::from_iter(parts.iter().map(|part| part.shape()))))
            .map_err(|cause| layer.about(cause))?;
        Self::merge(
            parts,
            parts,
            layer,
            |parts, output| Some(T::cat_codes(parts, output)),
            T::cat,
        )
    }

    /// One call of a join. `codes` may decline, and `floats` gets tensors of one type.
    fn merge<F: Builtin>(
        parts: &[&Self],
        wanted: &[&Self],
        layer: &Layer<F>,
        codes: impl FnOnce(&[&Quantized<T::Codes>], QParams) -> Option<Outcome<T::Codes, T>>,
        floats: impl FnOnce(Vec<T::Floats>) -> Outcome<T::Floats, T>,
    ) -> Outcome<Self, T> {
        layer.call(|state| {
            let mut trace = Trace::merged(parts.iter().map(|part| &part.trace), state);
            let all: Option<Vec<_>> = parts.iter().map(|part| part.codes()).collect();
            if let Some((params, all)) = state.join_params().zip(all)
                && let Some(codes) = codes(&all, params)
            {
                let data = Data::Codes(Quantized::new(codes?, params));
                return Ok(Self { data, trace });
            }
            let values = parts.iter().map(|part| part.floats());
            let mut values = values.collect::<Outcome<Vec<_>, T>>()?;
            if values.iter().any(|x| T::dtype(x) != T::dtype(&values[0])) {
                let singles = values.into_iter().map(|x| T::cast(x, FloatType::F32));
                values = singles.collect::<Outcome<_, T>>()?;
            }
            let y = floats(values)?;
            if let Some(watch) = &state.watch {
                T::read(&y, |_, y| watch.seen().output.observe(y))?;
                watch.seen().varied |= !trace.flat;
                // In calibration a join that is not kept in float has a kernel, with no parameters.
                if state.kernel.is_some() && parts.iter().all(|part| part.can_be_codes()) {
                    wanted.iter().for_each(|part| part.ask_for_codes());
                    trace.maker = Some(watch.clone());
                }
            }
            Ok(Self {
                data: Data::Floats(y),
                trace,
            })
        })
    }
}

impl Trace {
    /// That of what the layer in `state` makes of `parts`.
    pub(super) fn merged<'a, F>(
        parts: impl Iterator<Item = &'a Self> + Clone,
        state: &State<F>,
    ) -> Self {
        let dtypes = parts.clone().filter_map(|part| part.dtype);
        Self {
            dtype: dtypes.reduce(|a, b| if a == b { a } else { FloatType::F32 }),
            exact: parts.clone().any(|part| part.exact),
            maker: None,
            flat: parts.clone().any(|part| part.flat),
            meter: state.meter.clone(),
        }
    }
}

fn check_plain(activation: Activation) -> Result<()> {
    if activation != Activation::None {
        bail!(
            Argument,
            OP,
            "it has the activation {activation:?}, which only a sum can have"
        );
    }
    Ok(())
}

fn check_parts(shapes: &[Vec<usize>]) -> Result<()> {
    let Some(first) = shapes.first() else {
        bail!(Shape, OP, "there are no parts");
    };
    let others =
        |shape: &[usize]| [shape.get(..1), shape.get(2..)].map(|part| part.map(<[_]>::to_vec));
    if let Some(i) = shapes
        .iter()
        .position(|shape| others(shape) != others(first))
    {
        bail!(
            Shape,
            OP,
            "part {i} has shape {:?}, but the first has {first:?}",
            shapes[i]
        );
    }
    Ok(())
}
