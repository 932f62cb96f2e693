//! Picks the instructions that multiply a matrix by shards.

use super::portable;
#[cfg(target_arch = "x86_64")]
use super::{butterfly, simd, x86};
#[cfg(target_arch = "aarch64")]
use super::{neon, simd};
use crate::library::PORTABLE;
use crate::{Backend, Error};

/// Sets each output to the sum of the inputs, weighted by its row of the matrix, which sums to one.
type Combine = fn(matrix: &[u8], inputs: &[&[u8]], outputs: &mut [&mut [u8]]);

/// Computes the shards at the positions `to` from those at `from` without a matrix, if it can.
type Shortcut = fn(from: &[u8], to: &[u8], inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> bool;

/// One way to do the arithmetic.
#[derive(Debug, Clone, Copy)]
pub(super) struct Path {
    pub(super) name: &'static str,
    pub(super) combine: Combine,
    pub(super) shortcut: Shortcut,
}

impl Path {
    /// The fastest path that `backend` allows.
    pub(super) fn choose(backend: Backend) -> Result<Self, Error> {
        let allows = |own: Backend| own.is_available() && (backend == own || backend == Backend::Best);
        let (name, combine): (_, Combine) = match backend.require()? {
            #[cfg(target_arch = "x86_64")]
            _ if allows(Backend::Gfni) && Backend::Avx512.is_available() => {
                ("gfni-avx512", simd::combine::<x86::GfniAvx512>)
            }
            #[cfg(target_arch = "x86_64")]
            _ if allows(Backend::Gfni) || allows(Backend::GfniAvx2) => ("gfni-avx2", simd::combine::<x86::GfniAvx2>),
            #[cfg(target_arch = "x86_64")]
            _ if allows(Backend::Avx512) => ("avx512", simd::combine::<x86::Avx512>),
            #[cfg(target_arch = "x86_64")]
            _ if allows(Backend::Avx2) => ("avx2", simd::combine::<x86::Avx2>),
            #[cfg(target_arch = "x86_64")]
            _ if allows(Backend::Ssse3) => ("ssse3", simd::combine::<x86::Ssse3>),
            #[cfg(target_arch = "aarch64")]
            _ if allows(Backend::Neon) => ("neon", simd::combine::<neon::Neon>),
            _ => (PORTABLE, portable::combine),
        };
        let shortcut: Shortcut = match name {
            #[cfg(target_arch = "x86_64")]
            "gfni-avx512" => butterfly::shift::<x86::GfniAvx512>,
            #[cfg(target_arch = "x86_64")]
            "avx512" => butterfly::shift::<x86::Avx512>,
            _ => |_, _, _, _| false,
        };
        Ok(Self { name, combine, shortcut })
    }
}
