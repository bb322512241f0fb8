//! The lists of stages that have code of their own.

/// Names a list of stages. It is a number, so that it can be a const parameter.
pub(crate) type Route = u8;

pub(crate) const INTEGERS: Route = 0;
pub(crate) const FLOATS: Route = 1;
pub(crate) const FLOATS_PLUS_FLOATS: Route = 2;
pub(crate) const FLOATS_THROUGH_GELU: Route = 3;
pub(crate) const CODES: Route = 4;
pub(crate) const CODES_PLUS_CODES: Route = 5;
pub(crate) const CODES_JOINED: Route = 6;
pub(crate) const CODES_THROUGH_HARD_SWISH: Route = 7;
/// Any list, in any layout, with the stages chosen at run time.
pub(crate) const GENERAL: Route = 8;

/// Evaluates `$body` with `$ROUTE` as a constant that equals `$route`, or `$general` for [`GENERAL`].
macro_rules! by_route {
    ($route:expr, $ROUTE:ident => $body:expr, $general:expr) => {
        $crate::gemm::epilogue::route::by_route!(@ $route, $ROUTE => $body, $general;
            INTEGERS FLOATS FLOATS_PLUS_FLOATS FLOATS_THROUGH_GELU CODES CODES_PLUS_CODES CODES_JOINED CODES_THROUGH_HARD_SWISH)
    };
    (@ $route:expr, $ROUTE:ident => $body:expr, $general:expr; $($name:ident)+) => {
        match $route {
            $($crate::gemm::epilogue::route::$name => {
                const $ROUTE: u8 = $crate::gemm::epilogue::route::$name;
                $body
            })+
            _ => $general,
        }
    };
}
pub(crate) use by_route;
