//! Zstandard, by the reference library.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::expect_length;
use crate::library::UNKNOWN;
use crate::{Codec, Compressor, Error, Implementation};

/// Each context is made at first use, as most callers need only one.
struct Zstd {
    parameters: Vec<CParameter>,
    encoder: Option<CCtx<'static>>,
    decoder: Option<DCtx<'static>>,
}

pub(crate) fn new(level: i32) -> Box<dyn Compressor> {
    with(vec![CParameter::CompressionLevel(level)])
}

/// Level 3 with match tables a quarter of the size, which stay in a core's own cache.
pub(crate) fn lean() -> Box<dyn Compressor> {
    with(vec![
        CParameter::CompressionLevel(3),
        CParameter::HashLog(15),
        CParameter::ChainLog(14),
        // A backup's whole block is in memory anyway.
        CParameter::WindowLog(22),
        // Only blocks of the full 128 KiB are searched for places to split, which takes more than it gives.
        CParameter::MaxBlockSize((128 << 10) - 1),
    ])
}

fn with(parameters: Vec<CParameter>) -> Box<dyn Compressor> {
    Box::new(Zstd { parameters, encoder: None, decoder: None })
}

/// The level in `zstd-N` or `zstd-fast-N`; the latter is the program's `--fast=N`, a negative level.
pub(crate) fn level(name: &str) -> Option<i32> {
    let rest = name.strip_prefix("zstd-")?;
    let (sign, digits) = rest.strip_prefix("fast-").map_or((1, rest), |digits| (-1, digits));
    let level = sign * digits.parse::<i32>().ok().filter(|&number| number > 0 && number.to_string() == digits)?;
    zstd::compression_level_range().contains(&level).then_some(level)
}

impl Compressor for Zstd {
    fn codec(&self) -> Codec {
        Codec::Zstd
    }

    fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        out.clear();
        out.reserve_exact(zstd_safe::compress_bound(input.len()));
        let encoder = self.encoder.get_or_insert_with(CCtx::create);
        // A failed call may have left a frame unfinished, and then no parameter could be set.
        let written = encoder.reset(zstd_safe::ResetDirective::SessionOnly).and_then(|_| {
            self.parameters.iter().try_for_each(|&parameter| encoder.set_parameter(parameter).map(drop))?;
            encoder.compress2(out, input)
        });
        written.map(drop).map_err(|code| Error::failed(zstd_safe::get_error_name(code)))
    }

    fn decompress(&mut self, input: &[u8], out: &mut [u8]) -> Result<(), Error> {
        // In one pass `out` is the window, so the window size that a frame claims allocates nothing.
        let written = self.decoder.get_or_insert_with(DCtx::create).decompress(out, input);
        expect_length(written.map_err(|code| Error::corrupt(zstd_safe::get_error_name(code)))?, out.len())
    }

    fn implementation(&self) -> Implementation {
        Implementation::new(format!("libzstd {}", zstd_safe::version_string()), UNKNOWN)
    }
}
