//! The choice of activation that an operation fuses.

/// An activation that an operation applies to its result before storing it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Leaves the result as it is.
    #[default]
    None,
    /// `max(x, 0)`.
    Relu,
}
