//! The transposed convolution layer.

use std::fmt;

use super::conv1d::{image, row_major};
use super::conv2d::QConv2d;
use super::input::Input;
use super::options::LayerOptions;
use super::run::{Output, OutputKind, QLayer, sealed};
use super::weights::QWeights;
use crate::buffer::{collected, zeroed};
use crate::context::Context;
use crate::conv::transposed::{ConvTransposeOptions, OP, SubPixel};
use crate::error::{Result, bail};
use crate::quantized::Quantized;

/// A transposed convolution with i8 weights and exact integer sums. Clones share the weights.
///
/// On images, `[n, in, h, w]`, it rounds as [`QConv2d`] does, and its result is channels-last. A sequence,
/// `[n, in, length]`, is an image of one row, and its result is row-major.
///
/// ```
/// use quantlane::{Context, ConvTransposeOptions, Input, Output, OutputKind, QConvTranspose, QLayer, QWeights, View};
///
/// let cx = Context::new()?;
/// let weights = QWeights::new(vec![1, 2, 3], &[1, 1, 3], &[1.0], None)?;
/// let layer = QConvTranspose::new(&cx, &weights, ConvTransposeOptions::new().with_stride([1, 2]))?;
/// let x = Input::Floats(View::new(&[255.0f32, 1.0], &[1, 1, 2])?);
/// let Output::Floats(y) = layer.run(&cx, &x, None, OutputKind::Floats)? else { unreachable!() };
/// assert_eq!(y.into_vec(), [255.0, 510.0, 766.0, 2.0, 3.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct QConvTranspose {
    phases: QConv2d,
    geometry: SubPixel,
}

impl QConvTranspose {
    /// Packs `weights`, shaped `[out, in / groups, h, w]` or `[out, in / groups, length]`. The frameworks keep
    /// theirs as `[in, out / groups, ..]`.
    ///
    /// # Errors
    /// As [`QConv2d::new`], and [`Shape`](crate::ErrorKind::Shape) if a setting is above 4,096.
    pub fn new(cx: &Context, weights: &QWeights, options: ConvTransposeOptions) -> Result<Self> {
        let geometry = match *weights.shape() {
            [outputs, inputs, len] => SubPixel::new([outputs, inputs, 1, len], options)?,
            [outputs, inputs, height, width] => {
                SubPixel::new([outputs, inputs, height, width], options)?
            }
            ref shape => bail!(
                Shape,
                OP,
                "the weights have shape {shape:?}, not [out, in / groups, h, w]"
            ),
        };
        let (shape, window) = geometry.convolution();
        let mut codes = zeroed(OP, shape.into_iter().fold(1, usize::saturating_mul))?;
        geometry
            .places()
            .zip(weights.codes())
            .for_each(|(place, &code)| codes[place] = code);
        let spread = |all: &[f32]| {
            collected(
                OP,
                (0..shape[0]).map(|channel| all[geometry.output(channel)]),
            )
        };
        let weights = QWeights::new(
            codes,
            &shape,
            &spread(weights.scales())?,
            Some(&spread(weights.bias())?),
        )?;
        Ok(Self {
            phases: QConv2d::shaped(cx, OP, &weights, &shape, window)?,
            geometry,
        })
    }

    /// As [`QConv2d::with_options`].
    ///
    /// # Errors
    /// As that.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            phases: self.phases.with_options(options)?,
            ..self
        })
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.phases.options()
    }

    /// `[out, in / groups, h, w]`.
    pub fn shape(&self) -> [usize; 4] {
        self.geometry.shape
    }

    /// The stride, paddings, dilation and groups.
    pub fn conv_options(&self) -> ConvTransposeOptions {
        self.geometry.options
    }

    /// The weights that it was made from, in its [`shape`](Self::shape).
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        let (all, geometry) = (self.phases.try_to_weights()?, &self.geometry);
        let codes = collected(OP, geometry.places().map(|place| all.codes()[place]))?;
        let own = |all: &[f32]| {
            collected(
                OP,
                (0..geometry.shape[0]).map(|output| all[geometry.channel(output, 0)]),
            )
        };
        QWeights::new(
            codes,
            &geometry.shape,
            &own(all.scales())?,
            Some(&own(all.bias())?),
        )
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.phases.size_in_bytes()
    }
}

impl sealed::Sealed for QConvTranspose {}

impl QLayer for QConvTranspose {
    const NAME: &str = OP;

    /// It takes no residual.
    fn run(
        &self,
        cx: &Context,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
    ) -> Result<Output> {
        if residual.is_some() {
            bail!(Argument, OP, "a transposed convolution takes no residual");
        }
        let (shape, [.., height, width]) = (x.shape(), self.geometry.shape);
        let size = |size| self.geometry.options.output_size([height, width], size);
        let (images, size) = match *shape {
            [_, _, height, width] => (x.clone(), size([height, width])?),
            [_, _, len] if size([1, len])?[0] == 1 => (image(x)?, size([1, len])?),
            _ => bail!(
                Shape,
                OP,
                "x has shape {shape:?}, not [n, c, h, w], or [n, c, length] for a layer of one row"
            ),
        };
        macro_rules! shuffled {
            ($y:expr) => {{
                let y = self.geometry.shuffle(cx, $y, size)?;
                if shape.len() == 3 {
                    row_major(cx, y)?
                } else {
                    y
                }
            }};
        }
        let y = self
            .phases
            .scaling
            .run(&images, None, kind, &|x, stages, out| {
                self.phases.packed.run(cx, OP, x, stages, out)
            });
        Ok(match y? {
            Output::Floats(y) => Output::Floats(shuffled!(y)),
            Output::Codes(y) => Output::Codes(Quantized::new(shuffled!(y.codes), y.params)),
        })
    }
}

impl fmt::Debug for QConvTranspose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &self.shape())
            .field("conv_options", &self.conv_options())
            .field("options", &self.options())
            .finish()
    }
}
