//! From exact sums to the output, as a list of [`Stages`].
//!
//! Every product and convolution ends here, so they all round alike. The common lists, or
//! [fusions](fusion), are compiled into each tile and run on its registers. Any other runs the same
//! code from memory.

pub(crate) mod fusion;
pub(crate) mod output;
pub(crate) mod post_ops;

pub(crate) use output::OutputBlock;
pub(crate) use post_ops::{Columns, RowQParams};

use crate::activation::Activation;
use crate::element::DType;
use crate::error::{Result, bail};
use crate::input::RawQParams;
use crate::join::Join;
use crate::layout::Order;
use crate::quantized::QParams;
use crate::simd::Divisor;
use crate::strided::{Grid, Output, Source};

/// What becomes of a sum, in order. Each step rounds to f32. With no `affine` it stays an i32.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stages<'a> {
    pub(crate) affine: Option<Affine<'a>>,
    /// A second operand, shaped like the result, and where it comes in.
    pub(crate) residual: Option<(Source<'a>, Merge)>,
    pub(crate) activation: Activation,
    /// Quantizes to u8.
    pub(crate) output: Option<QParams>,
}

/// `(sum * scale) * input_scale + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Affine<'a> {
    /// One for each output channel, then a unit of padding.
    pub(crate) scales: &'a [f32],
    /// The same.
    pub(crate) bias: &'a [f32],
    /// No `sum * scale` is larger.
    pub(crate) largest_product: f32,
    pub(crate) largest_bias: f32,
}

/// How a residual is added.
#[derive(Clone, Copy)]
pub(crate) enum Merge {
    /// Its floats, before the activation.
    Floats,
    /// Its dequantized codes, before the activation.
    Codes(RawQParams),
    /// Its codes, to the output's codes.
    Join(Join),
}

/// Quantization of values that are known to be finite and not far out of range.
#[derive(Clone, Copy)]
struct Requantizer {
    divisor: Divisor,
    zero: i32,
    /// Quantizing keeps the order, so ReLU and ReLU6 can wait and clamp the codes, 64 at a time.
    clamp: [u8; 2],
    /// Up to this input scale, the values are so.
    largest_input_scale: f32,
}

impl Requantizer {
    fn new(stages: &Stages) -> Option<Self> {
        let (affine, output) = stages.affine.zip(stages.output)?;
        let (scale, zero) = (output.scale(), output.zero_point());
        let six = ((6.0 / scale).round_ties_even() + zero as f32) as u8;
        let clamp = match stages.activation {
            Activation::None => [0, u8::MAX],
            // It makes no value larger.
            Activation::HardSwish if stages.residual.is_none() => [0, u8::MAX],
            Activation::Relu => [zero as u8, u8::MAX],
            Activation::Relu6 => [zero as u8, six],
            _ => return None,
        };
        let residual = match stages.residual {
            Some((_, Merge::Codes(qparams))) => 255.0 * qparams.scale,
            _ => 0.0,
        };
        let room = Divisor::LIMIT / 2.0 * scale - affine.largest_bias - residual;
        (room > 0.0 && affine.largest_product < 1e30).then_some(Self {
            divisor: Divisor::new(scale)?,
            zero,
            clamp,
            largest_input_scale: room / affine.largest_product,
        })
    }
}

/// One call's stages, and the tensors that they read and write.
pub(crate) struct Epilogue<'a> {
    stages: Stages<'a>,
    out: &'a Grid<'a>,
    residual: Option<Grid<'a>>,
    requantizer: Option<Requantizer>,
    /// The fastest that the stages and the layouts allow.
    fusion: fusion::Fusion,
}

impl Epilogue<'_> {
    /// Has `fill` write a result of `shape`, whose columns are axis `columns`, unless it is empty.
    /// Panics unless `out` is of the type that the stages give.
    ///
    /// # Safety
    /// Unless it fails, `fill` must finish every row and column through an [`OutputBlock`].
    pub(crate) unsafe fn write(
        op: &'static str,
        stages: Stages,
        out: &mut dyn Output,
        (shape, order, columns): (&[usize], Order, usize),
        fill: &mut dyn FnMut(&Epilogue) -> Result<()>,
    ) -> Result<()> {
        let dtype = match (stages.affine, stages.output) {
            (None, _) => DType::I32,
            (Some(_), None) => DType::F32,
            (Some(_), Some(_)) => DType::U8,
        };
        assert_eq!(dtype, out.dtype());
        if let Some((residual, merge)) = stages.residual {
            let floats = matches!(merge, Merge::Floats);
            assert_eq!(
                residual.dtype(),
                if floats { DType::F32 } else { DType::U8 }
            );
            if residual.shape() != shape {
                let found = residual.shape();
                bail!(
                    Shape,
                    op,
                    "the residual has shape {found:?}, but the result has {shape:?}"
                );
            }
        }
        // SAFETY: the caller's contract.
        unsafe {
            Grid::write(out, op, (shape, order), columns, &mut |out| {
                fill(&Epilogue::new(stages, out, columns))
            })
        }
    }
}

impl<'a> Epilogue<'a> {
    fn new(stages: Stages<'a>, out: &'a Grid<'a>, columns: usize) -> Self {
        let residual = stages.residual.map(|(x, _)| Grid::reading(x, columns));
        let requantizer = Requantizer::new(&stages);
        let even = residual
            .iter()
            .chain([out])
            .all(|grid| grid.row_step().is_some());
        let plain = stages.activation == Activation::None;
        let fusion = match (out.dtype(), stages.residual.map(|(_, merge)| merge)) {
            _ if !even => fusion::GENERAL,
            (DType::I32, None) => fusion::INTEGERS,
            (DType::F32, None) if plain => fusion::FLOATS,
            (DType::F32, Some(Merge::Floats)) if plain => fusion::FLOATS_PLUS_FLOATS,
            (DType::F32, None) if stages.activation == Activation::Gelu => {
                fusion::FLOATS_THROUGH_GELU
            }
            _ if requantizer.is_none() => fusion::GENERAL,
            (_, None) if stages.activation == Activation::HardSwish => {
                fusion::CODES_THROUGH_HARD_SWISH
            }
            (_, None) => fusion::CODES,
            (_, Some(Merge::Codes(_))) => fusion::CODES_PLUS_CODES,
            (_, Some(Merge::Join(_))) => fusion::CODES_JOINED,
            (_, Some(Merge::Floats)) => fusion::GENERAL,
        };
        Self {
            stages,
            out,
            residual,
            requantizer,
            fusion,
        }
    }
}
