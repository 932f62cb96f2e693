//! The Reed-Solomon code: every path against the portable one, and that against its definition.

use strew_kernels::{Backend, Error, ReedSolomon};

use crate::{backends, noise};

/// The parity of `data`. It starts as rubbish between guard bytes, at an odd address.
pub fn encode(data: &[&[u8]], parity: usize, backend: Backend) -> Vec<Vec<u8>> {
    let shard_bytes = data[0].len();
    let mut buffers = vec![vec![0xa5; shard_bytes + 2]; parity];
    let mut shards: Vec<_> = buffers.iter_mut().map(|buffer| &mut buffer[1..=shard_bytes]).collect();
    ReedSolomon::new(data.len(), parity, backend).unwrap().encode(data, &mut shards);
    assert!(buffers.iter().all(|buffer| buffer[0] == 0xa5 && buffer[shard_bytes + 1] == 0xa5));
    buffers.iter().map(|buffer| buffer[1..=shard_bytes].to_vec()).collect()
}

pub fn slices(bytes: &[u8], count: usize, shard_bytes: usize) -> Vec<&[u8]> {
    (0..count).map(|index| &bytes[index * shard_bytes..][..shard_bytes]).collect()
}

fn all_shards(data: usize, parity: usize, shard_bytes: usize) -> Vec<Vec<u8>> {
    let bytes = noise(data * shard_bytes);
    let data = slices(&bytes, data, shard_bytes);
    data.iter().map(|shard| shard.to_vec()).chain(encode(&data, parity, Backend::Portable)).collect()
}

fn assert_recovers(code: &ReedSolomon, shards: &[Vec<u8>], kept: &[usize], lost: &[usize]) {
    let present: Vec<_> = kept.iter().map(|&position| (position, &shards[position][..])).collect();
    let mut buffers = vec![vec![0xa5; shards[0].len()]; lost.len()];
    let mut wanted: Vec<_> = lost.iter().copied().zip(buffers.iter_mut().map(Vec::as_mut_slice)).collect();
    code.reconstruct(&present, &mut wanted).unwrap();
    for (position, shard) in wanted {
        assert!(*shard == shards[position], "shard {position} from {kept:?} by {:?}", code.implementation());
    }
}

#[test]
fn every_path_equals_the_portable_one_at_every_boundary() {
    let backends = backends("erasure boundaries");
    let bytes = noise(300_000);
    let stripes = [4096, 16_384, 16_384 + 64, 32_768].into_iter().flat_map(|length| length - 1..=length + 1);
    for shard_bytes in (0..=390).chain(stripes) {
        for (offset, data, parity) in [(0, 2, 1), (16, 3, 9), (shard_bytes % 64, 1, 2), (shard_bytes % 64, 8, 8)] {
            let aligned = &bytes[bytes.as_ptr().align_offset(64)..];
            let data = slices(&aligned[offset..], data, shard_bytes);
            let expected = encode(&data, parity, Backend::Portable);
            for &backend in &backends {
                assert!(encode(&data, parity, backend) == expected, "{backend}, {shard_bytes} bytes at {offset}");
            }
        }
    }
}

/// From 64 MiB in all, outputs that are aligned like the first input are written past the cache.
#[test]
fn every_path_equals_the_portable_one_on_shards_that_outgrow_the_cache() {
    for (data, parity) in [(2, 6), (8, 8)] {
        let stride = (64 << 20) / (data + parity) + 256;
        let (bytes, mut buffer) = (noise(4099).repeat(stride / 4099 + 2), vec![0; parity * stride + 128]);
        let (shard_bytes, input) = (stride - 99, &bytes[bytes.as_ptr().align_offset(64) + 5..]);
        let shards: Vec<_> = (0..data).map(|shard| &input[shard * 100..][..shard_bytes]).collect();
        // The data repeats, and so does its parity.
        let period = encode(&shards.iter().map(|shard| &shard[..4099]).collect::<Vec<_>>(), parity, Backend::Portable);
        let is_right =
            |(shard, period): (&&mut [u8], &Vec<u8>)| shard.chunks(4099).all(|part| period.starts_with(part));
        for backend in backends("erasure of large shards").into_iter().filter(|backend| *backend != Backend::Portable) {
            for offset in [5, 6] {
                buffer.fill(0xa5);
                let start = buffer.as_ptr().align_offset(64) + offset;
                let strides = buffer[start..].chunks_exact_mut(stride);
                let (mut outputs, guards): (Vec<_>, Vec<_>) = strides.map(|it| it.split_at_mut(shard_bytes)).unzip();
                ReedSolomon::new(data, parity, backend).unwrap().encode(&shards, &mut outputs);
                assert!(outputs.iter().zip(&period).all(is_right), "{backend}, {data}+{parity} at {offset}");
                assert!(guards.iter().all(|guard| **guard == [0xa5; 99]));
            }
        }
    }
}

#[test]
fn every_path_equals_the_portable_one_in_every_geometry() {
    let backends = backends("erasure geometries");
    let bytes = noise(256 * 193);
    let small = (1..=32).flat_map(|data| (0..=32 - data).map(move |parity| (data, parity)));
    for (data, parity) in small.chain([(1, 255), (128, 128), (255, 1), (256, 0)]) {
        let shards = slices(&bytes, data, 193);
        let expected = encode(&shards, parity, Backend::Portable);
        for &backend in &backends {
            assert!(encode(&shards, parity, backend) == expected, "{backend}, {data}+{parity}");
        }
    }
}

/// Some paths go from one aligned run of eight positions to another without the matrix.
#[test]
fn any_eight_neighbours_give_any_other_eight() {
    let shards = all_shards(8, 248, 200);
    let run = |first: usize| Vec::from_iter(first..first + 8);
    for backend in backends("erasure by eights") {
        let code = ReedSolomon::new(8, 248, backend).unwrap();
        for (from, to) in
            [0, 4, 8, 16, 104, 248].into_iter().flat_map(|from| (0..=248).step_by(4).map(move |to| (from, to)))
        {
            assert_recovers(&code, &shards, &run(from), &run(to));
        }
        assert_recovers(&code, &shards, &[8, 9, 10, 11, 12, 13, 15, 14], &run(0));
    }
}

#[test]
fn every_loss_pattern_of_up_to_ten_shards_is_recovered() {
    let backends = backends("erasure losses");
    for (total, data) in (1..=10).flat_map(|total| (1..=total).map(move |data| (total, data))) {
        let shards = all_shards(data, total - data, 131);
        for &backend in &backends {
            let code = ReedSolomon::new(data, total - data, backend).unwrap();
            for pattern in (0u32..1 << total).filter(|pattern| pattern.count_ones() as usize == data) {
                let (kept, lost): (Vec<_>, Vec<_>) = (0..total).partition(|position| pattern >> position & 1 == 1);
                assert_recovers(&code, &shards, &kept, &lost);
            }
        }
    }
}

#[test]
fn any_shard_comes_from_any_others_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for (data, parity, shard_bytes) in [(8, 8, 65_536), (17, 15, 1000), (200, 56, 129), (3, 2, 0)] {
        let shards = all_shards(data, parity, shard_bytes);
        let code = ReedSolomon::new(data, parity, Backend::Best).unwrap();
        let mut positions = Vec::from_iter(0..data + parity);
        for _ in 0..4 {
            random.shuffle(&mut positions);
            assert_recovers(&code, &shards, &positions[..data], &positions);
        }
    }
}

/// The rows that Backblaze's and klauspost's libraries use, which stored parity depends on.
#[test]
fn the_matrix_is_the_systematic_vandermonde_one() {
    let unit_shards: [&[u8]; 4] = [&[1, 0, 0, 0], &[0, 1, 0, 0], &[0, 0, 1, 0], &[0, 0, 0, 1]];
    assert_eq!(encode(&unit_shards, 2, Backend::Best), [[0x1b, 0x1c, 0x12, 0x14], [0x1c, 0x1b, 0x14, 0x12]]);
    assert_eq!(encode(&[&[1, 0], &[0, 1]], 1, Backend::Best), [[3, 2]]);
    assert_eq!(encode(&[b"copy"], 2, Backend::Best), [b"copy", b"copy"]);
}

#[test]
fn each_backend_runs_the_path_that_it_names_or_is_refused() {
    for &backend in &Backend::ALL[1..] {
        match ReedSolomon::new(2, 1, backend) {
            Ok(code) => assert!(code.implementation().backend.starts_with(&backend.to_string())),
            Err(error) => assert!(!backend.is_available() && matches!(error, Error::Unsupported(_))),
        }
    }
    let has_simd = Backend::ALL[2..].iter().any(|backend| backend.is_available());
    assert_eq!(ReedSolomon::new(2, 1, Backend::Best).unwrap().implementation().backend != "portable", has_simd);
}

#[test]
fn bad_geometry_is_refused() {
    for (data, parity) in [(0, 1), (257, 0), (200, 57), (1, usize::MAX)] {
        assert!(matches!(ReedSolomon::new(data, parity, Backend::Best), Err(Error::Geometry(_))));
    }
    let code = ReedSolomon::new(2, 1, Backend::Best).unwrap();
    let refused = |present: &[(usize, &[u8])], position, shard_bytes| {
        matches!(code.reconstruct(present, &mut [(position, &mut vec![0; shard_bytes])]), Err(Error::Geometry(_)))
    };
    assert!(!refused(&[(0, b"a"), (2, b"b")], 1, 1));
    assert!(refused(&[(0, b"a")], 1, 1));
    assert!(refused(&[(0, b"a"), (1, b"b"), (2, b"c")], 1, 1));
    assert!(refused(&[(0, b"a"), (0, b"a")], 1, 1));
    assert!(refused(&[(0, b"a"), (3, b"b")], 1, 1));
    assert!(refused(&[(0, b"a"), (2, b"b")], 257, 1));
    assert!(refused(&[(0, b"a"), (2, b"bb")], 1, 1));
    assert!(refused(&[(0, b"a"), (2, b"b")], 1, 2));
}

#[test]
#[should_panic = "shards differ in length"]
fn encoding_stops_at_a_short_shard() {
    ReedSolomon::new(2, 1, Backend::Best).unwrap().encode(&[&[0; 512], &[0; 511]], &mut [&mut [0; 512]]);
}
