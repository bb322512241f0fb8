//! What a model may give to a quantizer.

use burn::tensor::Tensor;
use burn::tensor::kind::Basic;
use quantlane::Result;

use super::feature_map::FeatureMap;

/// What a model gives to a [`Quantizer`](crate::Quantizer): a [`Tensor`] of any kind or a
/// [`FeatureMap`], or any tuple, array, `Vec`, `Option` or [`Result`] of those. Sealed.
pub trait ModelOutput: SealedOutput {}

impl<T: SealedOutput> ModelOutput for T {}

pub trait SealedOutput {
    /// Gives any error that it holds, and adds its values to `values` if they are wanted.
    fn append(self, values: &mut Option<Vec<f32>>) -> Result<()>;
}

impl<const D: usize, K: Basic> SealedOutput for Tensor<D, K> {
    fn append(self, values: &mut Option<Vec<f32>>) -> Result<()> {
        if let Some(values) = values {
            values.extend(self.into_data().iter::<f32>());
        }
        Ok(())
    }
}

impl SealedOutput for FeatureMap {
    fn append(self, values: &mut Option<Vec<f32>>) -> Result<()> {
        self.to_tensor().append(values)
    }
}

impl<T: SealedOutput> SealedOutput for Result<T> {
    fn append(self, values: &mut Option<Vec<f32>>) -> Result<()> {
        self?.append(values)
    }
}

macro_rules! collections {
    ($($type:ty $(, $n:ident)?;)+) => {$(
        impl<T: SealedOutput $(, const $n: usize)?> SealedOutput for $type {
            fn append(self, values: &mut Option<Vec<f32>>) -> Result<()> {
                self.into_iter().try_for_each(|part| part.append(values))
            }
        }
    )+};
}

collections!(Option<T>; Vec<T>; [T; N], N;);

/// The tuple of these types, and each shorter one.
macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        #[allow(non_snake_case, unused_variables)]
        impl$(<$first: SealedOutput $(, $rest: SealedOutput)*>)? SealedOutput for ($($first, $($rest),*)?) {
            fn append(self, values: &mut Option<Vec<f32>>) -> Result<()> {
                let ($($first, $($rest),*)?) = self;
                $($first.append(values)?; $($rest.append(values)?;)*)?
                Ok(())
            }
        }
        $(tuples!($($rest)*);)?
    };
}

tuples!(A B C D E F G H);
