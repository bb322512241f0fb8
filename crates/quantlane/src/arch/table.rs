//! What is generated from the [list](super::list) of instruction sets.

/// Declares `Isa`, `AnyKernels` and `with_kernels!`. Its first token is a `$` for that macro's use.
macro_rules! instruction_sets {
    ($d:tt $(
        $(#[$doc:meta])*
        $isa:ident, $name:literal, $rank:literal, cfg $cfg:tt,
        $($module:ident)::+ => $($kernels:ident),+;
    )+) => {
        use super::Kernels;
        $(#[cfg $cfg] use super::$($module)::+::{$($kernels),+};)+

        /// An instruction set that the kernels can run on. All of them give the same bits.
        ///
        /// [`Display`](std::fmt::Display) prints the name that [`FromStr`](std::str::FromStr)
        /// and the `QUANTLANE_ISA` environment variable accept, in either case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Isa {
            $($(#[$doc])* $isa,)+
        }

        impl Isa {
            /// Every instruction set, whether this CPU has it or not. Within an architecture, later
            /// ones are faster.
            #[doc(hidden)]
            pub const ALL: &[Self] = &super::table::by_rank([$(Self::$isa),+], [$($rank),+]);

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$isa => $name,)+
                }
            }

            /// The `n`th fastest form of this set that the CPU has.
            pub(crate) fn detect(self, n: usize) -> Option<AnyKernels> {
                let forms: &[fn() -> Option<AnyKernels>] = match self {
                    $(#[cfg $cfg] Self::$isa => &[$(|| $kernels::detect().map(AnyKernels::$kernels)),+],)+
                    _ => &[],
                };
                forms.iter().filter_map(|detect| detect()).nth(n)
            }
        }

        /// One of the [`Kernels`].
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum AnyKernels {
            $($(#[cfg $cfg] $kernels($kernels),)+)+
        }

        impl AnyKernels {
            /// Whether any has [`Kernels::WINOGRAD`].
            pub(crate) const WINOGRAD: bool = {
                let any = false;
                $($(#[cfg $cfg] let any = any | $kernels::WINOGRAD;)+)+
                any
            };
        }

        /// Evaluates `$body` with `$own` as the [`Kernels`] in `$any`.
        macro_rules! with_kernels {
            ($d any:expr, $d own:ident => $d body:expr) => {
                match $d any {
                    $($(#[cfg $cfg] $crate::arch::AnyKernels::$kernels($d own) => $d body,)+)+
                }
            };
        }
        pub(crate) use with_kernels;
    };
}
pub(super) use instruction_sets;

/// `items` in the order of their `ranks`, which must differ.
pub(super) const fn by_rank<T: Copy, const N: usize>(items: [T; N], ranks: [u16; N]) -> [T; N] {
    let (mut sorted, mut i) = (items, 0);
    while i < N {
        let (mut place, mut j) = (0, 0);
        while j < N {
            assert!(i == j || ranks[i] != ranks[j], "two ranks are the same");
            place += (ranks[j] < ranks[i]) as usize;
            j += 1;
        }
        sorted[place] = items[i];
        i += 1;
    }
    sorted
}
