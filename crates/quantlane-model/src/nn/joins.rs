//! Where feature maps meet: their sum, their product, or their channels side by side.
//!
//! A join gives codes where it can, and floats otherwise. So it runs on whatever it is given.

use quantlane::{
    Activation, Context, Output, QParams, Quantized, Result, View, quantized_add, quantized_mul,
};

use crate::backend::{Data, FloatType, Images, Outcome};
use crate::error::bail;
use crate::layer::float::FloatLayer;
use crate::layer::kernel::Kernel;
use crate::layer::state::{Layer, State};
use crate::nn::feature_map::{FeatureMap, Trace};
use crate::run::as_codes;
use crate::shape::check_broadcast;

const OP: &str = "Join";

/// Whether [`quantized_add`] takes these scales. Terms that nearly cancel have a sum too fine for it.
pub(crate) fn can_add(a: QParams, b: QParams, sum: QParams) -> bool {
    let empty = |params| Quantized::new(View::from(&[0u8; 0]), params);
    Context::new()
        .and_then(|cx| quantized_add(&cx, &empty(a), &empty(b), sum, Activation::None))
        .is_ok()
}

impl<F> State<F> {
    /// The parameters of a join's result, if it has any.
    pub(crate) fn join_params(&self) -> Option<QParams> {
        match self.kernel {
            Some(Kernel::Join(params)) => params,
            _ => None,
        }
    }
}

impl<B: Images> FeatureMap<B> {
    /// The sum with `other`, by the join `layer`.
    pub fn join<F: FloatLayer>(&self, other: &Self, layer: &Layer<F>) -> Outcome<Self, B> {
        self.add(other, layer, [self, other].as_slice())
    }

    /// [`join`](Self::join), where only the `wanted` terms gain by being codes.
    pub(crate) fn add<F: FloatLayer>(
        &self,
        other: &Self,
        layer: &Layer<F>,
        wanted: &[&Self],
    ) -> Outcome<Self, B> {
        let (activation, exact) = (
            layer.spec().activation,
            self.trace.exact || other.trace.exact,
        );
        check_broadcast(OP, &self.shape(), &other.shape()).map_err(|cause| layer.about(cause))?;
        let codes = |terms: &[&Quantized<B::Codes>], sum| {
            can_add(*terms[0].params(), *terms[1].params(), sum).then(|| {
                self.apply(OP, Some(other), &|cx, x| {
                    let sum = quantized_add(cx, as_codes(&x[0]), as_codes(&x[1]), sum, activation);
                    sum.map(Output::Codes).map_err(|cause| layer.about(cause))
                })
            })
        };
        Self::merge(&[self, other], wanted, layer, codes, |terms| {
            let [a, b] = terms.try_into().ok().expect("there are two");
            match activation {
                // A kernel turns a whole image to NaN for one, which candle's ReLU would make zeros.
                Activation::Relu if exact => B::relu(B::add(a, b)?),
                _ => B::activate(B::add(a, b)?, activation),
            }
        })
    }

    /// The product with `other`, by the join `layer`.
    pub fn multiply<F: FloatLayer>(&self, other: &Self, layer: &Layer<F>) -> Outcome<Self, B> {
        check_plain(layer.spec().activation)
            .and_then(|()| check_broadcast(OP, &self.shape(), &other.shape()))
            .map_err(|cause| layer.about(cause))?;
        let codes = |_: &[&Quantized<B::Codes>], output| {
            Some(self.apply(OP, Some(other), &|cx, x| {
                let product = quantized_mul(cx, as_codes(&x[0]), as_codes(&x[1]), output);
                product
                    .map(Output::Codes)
                    .map_err(|cause| layer.about(cause))
            }))
        };
        Self::merge(&[self, other], &[self, other], layer, codes, |factors| {
            let [a, b] = factors.try_into().ok().expect("there are two");
            B::multiply(a, b)
        })
    }

    /// The channels of `parts` side by side, by the join `layer`.
    pub fn cat<F: FloatLayer>(parts: &[&Self], layer: &Layer<F>) -> Outcome<Self, B> {
        check_plain(layer.spec().activation)
            .and_then(|()| check_parts(&Vec::from_iter(parts.iter().map(|part| part.shape()))))
            .map_err(|cause| layer.about(cause))?;
        Self::merge(
            parts,
            parts,
            layer,
            |parts, output| {
                Some(
                    B::cat_codes(parts, output)
                        .map(|codes| Data::Codes(Quantized::new(codes, output))),
                )
            },
            |parts| B::cat(parts, 1),
        )
    }

    /// One call of a join. `codes` may decline, and `floats` gets tensors of one type.
    fn merge<F: FloatLayer>(
        parts: &[&Self],
        wanted: &[&Self],
        layer: &Layer<F>,
        codes: impl FnOnce(&[&Quantized<B::Codes>], QParams) -> Option<Outcome<Data<B>, B>>,
        floats: impl FnOnce(Vec<B::Floats>) -> Outcome<B::Floats, B>,
    ) -> Outcome<Self, B> {
        layer.call(|state| {
            let mut trace = Trace::merged(parts.iter().map(|part| &part.trace), state);
            let all: Option<Vec<_>> = parts.iter().map(|part| part.codes()).collect();
            if let Some((params, all)) = state.join_params().zip(all)
                && let Some(codes) = codes(&all, params)
            {
                return Ok(Self {
                    data: codes?,
                    trace,
                });
            }
            let values = parts.iter().map(|part| part.floats());
            let mut values = values.collect::<Outcome<Vec<_>, B>>()?;
            if values.iter().any(|x| B::dtype(x) != B::dtype(&values[0])) {
                let singles = values.into_iter().map(|x| B::cast(x, FloatType::F32));
                values = singles.collect::<Outcome<_, B>>()?;
            }
            let y = floats(values)?;
            if let Some(observer) = &state.observer {
                B::read(&y, |_, y| observer.stats().output.observe(y))?;
                observer.stats().varied |= !trace.flat;
                // In calibration a join that is not kept in float has a kernel, with no parameters.
                if state.kernel.is_some() && parts.iter().all(|part| part.can_be_codes()) {
                    wanted.iter().for_each(|part| part.ask_for_codes());
                    trace.maker = Some(observer.clone());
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
    pub(crate) fn merged<'a, F>(
        parts: impl Iterator<Item = &'a Self> + Clone,
        state: &State<F>,
    ) -> Self {
        let dtypes = parts.clone().filter_map(|part| part.dtype);
        Self {
            dtype: dtypes.reduce(|a, b| if a == b { a } else { FloatType::F32 }),
            exact: parts.clone().any(|part| part.exact),
            maker: None,
            flat: parts.clone().any(|part| part.flat),
            profile: state.profile.clone(),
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
