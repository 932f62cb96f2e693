//! The compressors: round trips, sizes, and hostile input.

use strew_kernels::{Codec, Compressor, Error, registry};

use crate::{noise, text};

pub fn compress(name: &str, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    registry::compressor(name).unwrap().compress(input, &mut out).unwrap();
    out
}

pub fn decompress(decoder: &mut dyn Compressor, input: &[u8], length: usize) -> Result<Vec<u8>, Error> {
    let mut out = vec![0xa5; length];
    decoder.decompress(input, &mut out).map(|()| out)
}

#[test]
fn every_compressor_round_trips_through_reused_buffers() {
    let inputs = [noise(3000), vec![], text(2000), vec![7], vec![0; 5000], text(31), noise(100).repeat(20)];
    for name in registry::compressors().into_iter().chain(["zstd-fast-5".to_owned()]) {
        let mut compressor = registry::compressor(&name).unwrap();
        let mut decoder = registry::decompressor(compressor.codec());
        assert_eq!(decoder.codec(), compressor.codec());
        let mut packed = b"left over".to_vec();
        for input in &inputs {
            compressor.compress(input, &mut packed).unwrap();
            assert!(packed == compress(&name, input), "{name} remembers its last input");
            for decoder in [&mut decoder, &mut compressor] {
                let decoded = decompress(&mut **decoder, &packed, input.len());
                assert!(decoded.as_ref() == Ok(input), "{name}, {} bytes: {:?}", input.len(), decoded.err());
            }
        }
    }
}

#[test]
fn parallel_pieces_join_at_every_boundary() {
    let (text, noise) = (text(131_073), noise(131_073));
    for (name, edge) in [("s2-parallel-4", 16_384), ("s2-parallel-8", 65_536), ("pgzip-best-speed", 131_072)] {
        let mut decoder = registry::decompressor(registry::compressor(name).unwrap().codec());
        for input in [&text[..edge - 1], &text[..edge], &text[..=edge], &noise] {
            assert!(decompress(&mut *decoder, &compress(name, input), input.len()).unwrap() == input, "{name}");
        }
    }
}

/// These hold on x86 and on ARM, so ratios compare across machines. A new version of a library may change them.
const COMPRESSED_SIZES: &[(&str, usize)] = &[
    ("none", 25000),
    ("zstd-1", 4018),
    ("zstd-3-lean", 3741),
    ("zstd-3", 3742),
    ("zstd-8", 3554),
    ("zstd-19", 3142),
    ("snappy", 5658),
    ("lz4", 6458),
    ("s2-default", 4812),
    ("s2-better", 4305),
    ("s2-parallel-4", 5376),
    ("s2-parallel-8", 5376),
    ("deflate-best-speed", 5362),
    ("deflate-default", 3649),
    ("deflate-best-compression", 3601),
    ("gzip-best-speed", 5380),
    ("gzip", 3667),
    ("gzip-best-compression", 3619),
    ("pgzip-best-speed", 5380),
    ("pgzip", 3667),
    ("pgzip-best-compression", 3619),
];

#[test]
fn sizes_are_the_same_on_every_machine() {
    let input = [text(12_000), noise(1000), vec![0; 11_000], text(1000)].concat();
    let names = registry::compressors();
    let sizes: Vec<_> = names.iter().map(|name| (&**name, compress(name, &input).len())).collect();
    assert_eq!(sizes, COMPRESSED_SIZES);
}

const ONE_OF_EACH_CODEC: [&str; 7] = ["none", "zstd-3", "snappy", "lz4", "s2-default", "deflate-default", "gzip"];

#[test]
fn a_wrong_length_or_a_cut_or_padded_stream_is_corrupt() {
    let input = text(600);
    for name in ONE_OF_EACH_CODEC {
        let (packed, mut decoder) = (compress(name, &input), registry::compressor(name).unwrap());
        let mut is_corrupt =
            |packed: &[u8], length| matches!(decompress(&mut *decoder, packed, length), Err(Error::Corrupt(_)));
        for length in [0, 599, 601, 70_000] {
            assert!(is_corrupt(&packed, length), "{name} into {length} bytes");
        }
        for end in 0..packed.len() {
            assert!(is_corrupt(&packed[..end], 600), "{name} cut at {end}");
        }
        assert!(is_corrupt(&[&packed[..], &[0]].concat(), 600), "{name} with a byte more");
    }
}

#[test]
fn damaged_input_never_panics_and_leaves_the_decoder_usable() {
    let mut random = fastrand::Rng::with_seed(1);
    let input = [text(500), vec![0; 300], noise(100)].concat();
    for name in ONE_OF_EACH_CODEC {
        let (packed, mut decoder) = (compress(name, &input), registry::compressor(name).unwrap());
        let mut refusals = 0;
        for _ in 0..500 {
            let mut damaged = packed.clone();
            let at = random.usize(..packed.len());
            match random.u8(..4) {
                0 => damaged[at] ^= 1 << random.u8(..8),
                1 => damaged[at..].iter_mut().take(5).for_each(|byte| *byte = 0xff),
                2 => random.fill(&mut damaged[at..]),
                _ => drop(damaged.drain(at..random.usize(at..packed.len()))),
            }
            refusals += usize::from(decompress(&mut *decoder, &damaged, input.len()).is_err());
        }
        assert!(refusals > 100, "{name} refused {refusals}");
        assert!(decompress(&mut *decoder, &packed, input.len()).unwrap() == input, "{name}");
    }
}

#[test]
fn a_header_that_claims_gigabytes_is_corrupt() {
    let four_gib = &[0xff, 0xff, 0xff, 0xff, 0x0f, 0, b'x'];
    let zstd_exabyte = &[0x28, 0xb5, 0x2f, 0xfd, 0xe0, 0, 0, 0, 0, 0, 0, 0, 0x10, 0x09, 0, 0, b'x'];
    let claims: [(_, &[u8]); 4] =
        [(Codec::Snappy, four_gib), (Codec::S2, four_gib), (Codec::Zstd, zstd_exabyte), (Codec::Lz4, &[0xff; 9000])];
    for (codec, claim) in claims {
        assert!(matches!(decompress(&mut *registry::decompressor(codec), claim, 1), Err(Error::Corrupt(_))));
    }
}
