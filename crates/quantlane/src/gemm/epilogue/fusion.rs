//! The lists of stages that have code of their own.

/// Names a list of stages. It is a number, so that it can be a const parameter.
pub(crate) type Fusion = u8;

pub(crate) const INTEGERS: Fusion = 0;
pub(crate) const FLOATS: Fusion = 1;
pub(crate) const FLOATS_PLUS_FLOATS: Fusion = 2;
pub(crate) const FLOATS_THROUGH_GELU: Fusion = 3;
pub(crate) const CODES: Fusion = 4;
pub(crate) const CODES_PLUS_CODES: Fusion = 5;
pub(crate) const CODES_JOINED: Fusion = 6;
pub(crate) const CODES_THROUGH_HARD_SWISH: Fusion = 7;
/// Any list, in any layout, with the stages chosen at run time.
pub(crate) const GENERAL: Fusion = 8;

/// Evaluates `$body` with `$FUSION` as a constant that equals `$fusion`, or `$general` for [`GENERAL`].
macro_rules! by_fusion {
    ($fusion:expr, $FUSION:ident => $body:expr, $general:expr) => {
        $crate::gemm::epilogue::fusion::by_fusion!(@ $fusion, $FUSION => $body, $general;
            INTEGERS FLOATS FLOATS_PLUS_FLOATS FLOATS_THROUGH_GELU CODES CODES_PLUS_CODES CODES_JOINED CODES_THROUGH_HARD_SWISH)
    };
    (@ $fusion:expr, $FUSION:ident => $body:expr, $general:expr; $($name:ident)+) => {
        match $fusion {
            $($crate::gemm::epilogue::fusion::$name => {
                const $FUSION: u8 = $crate::gemm::epilogue::fusion::$name;
                $body
            })+
            _ => $general,
        }
    };
}
pub(crate) use by_fusion;
