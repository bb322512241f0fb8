//! Tensors as plain numbers, outside any framework.

/// Burn fixes a tensor's rank at compile time, so the shared checks all use rank 3.
pub type Shape = [usize; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DType {
    U8,
    I8,
    I16,
    U32,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    pub const ALL: [Self; 10] = [
        Self::U8,
        Self::I8,
        Self::I16,
        Self::U32,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
    ];
    pub const FLOATS: [Self; 4] = [Self::F16, Self::BF16, Self::F32, Self::F64];

    pub fn is_float(self) -> bool {
        Self::FLOATS.contains(&self)
    }

    /// The range of samples: all of a narrow integer type, and what every float type holds exactly.
    pub fn range(self) -> (f64, f64) {
        match self {
            Self::U8 => (0.0, 255.0),
            Self::I8 => (-128.0, 127.0),
            Self::I16 => (-32768.0, 32767.0),
            Self::U32 => (0.0, u32::MAX.into()),
            Self::I32 | Self::I64 => (i32::MIN.into(), i32::MAX.into()),
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => (-32.0, 32.0),
        }
    }
}

/// Row-major values. `==` compares them as numbers, so it takes `-0` for `+0` and refuses NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub dtype: DType,
    pub shape: Shape,
    pub values: Vec<f64>,
}

impl Host {
    pub fn new(dtype: DType, shape: Shape, values: impl IntoIterator<Item: Into<f64>>) -> Self {
        let values: Vec<f64> = values.into_iter().map(Into::into).collect();
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self {
            dtype,
            shape,
            values,
        }
    }

    /// A tensor whose only long axis is the last.
    pub fn row(dtype: DType, values: impl IntoIterator<Item: Into<f64>>) -> Self {
        let values: Vec<f64> = values.into_iter().map(Into::into).collect();
        Self::new(dtype, [1, 1, values.len()], values)
    }

    pub fn full(dtype: DType, shape: Shape, value: f64) -> Self {
        Self::new(dtype, shape, vec![value; shape.iter().product()])
    }

    /// Seeded values, a quarter of them at the ends of the type's range. Floats are multiples of
    /// 1/8, which makes rounding ties common.
    pub fn sample(dtype: DType, shape: Shape, seed: u64) -> Self {
        let (low, high) = dtype.range();
        let step = if dtype.is_float() { 0.125 } else { 1.0 };
        let mut rng = fastrand::Rng::with_seed(seed);
        let values = (0..shape.iter().product::<usize>()).map(|_| match rng.u8(..8) {
            0 => low,
            1 => high,
            _ => low + (rng.f64() * (high - low) / step).round() * step,
        });
        Self::new(dtype, shape, values)
    }

    /// Seeded f64 values of either sign, between 0.1 and 1.1 in size: clear of ReLU's kink.
    pub fn smooth(shape: Shape, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let values = (0..shape.iter().product::<usize>())
            .map(|_| (rng.f64() + 0.1).copysign(rng.f64() - 0.5));
        Self::new(DType::F64, shape, values)
    }

    /// The same values, which a framework rounds to `dtype` as it loads them.
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// A row repeated, or cut, to `len` elements.
    pub fn cycled(&self, len: usize) -> Self {
        Self::row(self.dtype, self.values.iter().copied().cycle().take(len))
    }

    /// Equality that tells the zeros apart, and under which any NaN equals any NaN.
    pub fn is_identical(&self, other: &Self) -> bool {
        let same = |(a, b): (&f64, &f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        (self.dtype, self.shape) == (other.dtype, other.shape)
            && self.values.iter().zip(&other.values).all(same)
    }
}
