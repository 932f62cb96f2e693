//! The vectors of 64-bit ARM.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;
use std::ops::Range;

use super::simd::{self, Group, NIBBLE_TABLES, NibbleTables, Simd};
use crate::Backend;

pub(super) struct Neon;

impl Simd for Neon {
    const BYTES: usize = 16;
    const ROWS: usize = 8;
    type Vector = uint8x16_t;
    type Operand = [uint8x16_t; 2];
    type Weight = NibbleTables;

    fn is_available() -> bool {
        Backend::Neon.is_available()
    }

    fn weight(element: u8) -> NibbleTables {
        NIBBLE_TABLES[usize::from(element)]
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn load(from: *const u8) -> uint8x16_t {
        // SAFETY: the caller vouches for 16 bytes, and the load needs no alignment.
        unsafe { vld1q_u8(from) }
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn store(to: *mut u8, vector: uint8x16_t) {
        // SAFETY: the caller vouches for 16 bytes, and the store needs no alignment.
        unsafe { vst1q_u8(to, vector) }
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn add(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
        veorq_u8(a, b)
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn operand(bytes: uint8x16_t) -> Self::Operand {
        [vandq_u8(bytes, vdupq_n_u8(0x0f)), vshrq_n_u8::<4>(bytes)]
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn multiply_add(sum: uint8x16_t, [low, high]: Self::Operand, weight: &NibbleTables) -> uint8x16_t {
        // SAFETY: each table is 16 bytes.
        let tables = unsafe { [vld1q_u8(weight[0].as_ptr()), vld1q_u8(weight[1].as_ptr())] };
        let mut sum = veorq_u8(sum, veorq_u8(vqtbl1q_u8(tables[0], low), vqtbl1q_u8(tables[1], high)));
        // The compiler moves nothing across this. Otherwise it starts every look-up of a step at once, and spills.
        // SAFETY: it holds no instruction.
        unsafe { asm!("/* {0:v} */", inout(vreg) sum, options(nomem, nostack, preserves_flags)) };
        sum
    }

    #[target_feature(enable = "neon")]
    unsafe fn sweep<const ROWS: usize>(group: &mut Group<'_, '_, Self>, range: Range<usize>, streams: bool) {
        // SAFETY: the caller's promise is the same.
        unsafe { simd::sweep::<Self, ROWS>(group, range, streams) }
    }
}
