//! The GPU's operations against their specification, under the emulator and on a real GPU if there is one.

mod emulator;
mod reference;
mod suite;

use boltzjump::Error;
use boltzjump::internals::Space;
use boltzjump::internals::backend::check::{self, Case};
use boltzjump::internals::backend::cpu::Cpu;
use boltzjump::internals::backend::cuda::{Cuda, Tiling};
use boltzjump::internals::backend::*;
use emulator::{Build, Emulator, Switch, tools};
use rand::RngExt;
use reference::Reference;
use std::io::Write;

const WATER_TRIMER: Space = Space { atoms: 9, dim: 3 };
const MEBIBYTE: usize = 1 << 20;

fn emulated(build: Build, switches: &[Switch], body: impl FnOnce()) {
    let emulator = switches.iter().fold(Emulator::new(build), |emulator, &switch| emulator.with(switch));
    emulator.run_test(&tools::test_path(), body);
}

fn open() -> Cuda {
    Cuda::open(0).unwrap()
}

fn match_specification(cases: impl IntoIterator<Item = Case>) {
    let cuda = [open()];
    cases.into_iter().for_each(|case| suite::matches_specification(&cuda, case));
}

fn rows_are_independent_in(cases: impl IntoIterator<Item = Case>) {
    let cuda = open();
    cases.into_iter().for_each(|case| suite::rows_are_independent(&cuda, case));
}

fn case(atoms: usize, width: usize, attention: bool) -> Case {
    Case::small(Space { atoms, dim: 3 }, width, attention)
}

/// In 99 KiB of shared memory, a node's senders take several tiles and no hidden matrix is resident.
fn split_senders() -> Case {
    Case { samples: 1, tangents: 1, ..case(15, 256, true) }
}

/// The sizes that only the GPU treats specially, beside the suite's.
fn extreme_cases() -> [Case; 3] {
    [
        split_senders(),
        Case { samples: 1, tangents: 189, ..case(3, 80, false) },
        Case { samples: 70, edge_classes: 300, ..Case::small(Space { atoms: 2, dim: 2 }, 16, false) },
    ]
}

fn assert_device_error<T>(outcome: boltzjump::Result<T>, expected: &[&str]) {
    let Err(Error::Device(message)) = outcome else { panic!("no device error; expected {expected:?}") };
    assert!(expected.iter().all(|words| message.contains(words)), "expected {expected:?} in: {message}");
}

#[test]
fn operations_match_the_specification_under_sanitizers() {
    emulated(Build::Sanitized, &[], || {
        match_specification(suite::cases().into_iter().chain(extreme_cases()))
    });
}

/// More shared memory means other tiles. One multiprocessor makes each block take many of them.
#[test]
fn operations_match_the_specification_on_larger_devices() {
    let jobs = [
        Case { samples: 23, ..case(3, 32, false) },
        Case { samples: 5, tangents: 21, edge_classes: 7, ..case(9, 64, false) },
        Case { samples: 1, tangents: 33, ..case(13, 128, false) },
    ];
    for (capability, multiprocessors) in [(80, 108), (90, 1)] {
        let switches = [
            Switch::Capability(capability),
            Switch::Multiprocessors(multiprocessors),
            Switch::Seed(capability.into()),
        ];
        emulated(Build::Plain, &switches, || match_specification(jobs));
    }
}

#[test]
fn every_width_matches_the_specification() {
    let widths = (WIDTH_STEP..=MAX_WIDTH).step_by(WIDTH_STEP);
    let cases = widths.map(|width| Case { samples: 1, ..case(3, width, width % 48 == 0) });
    emulated(Build::Plain, &[], || match_specification(cases));
}

#[test]
fn rows_are_independent() {
    let batches = suite::cases().into_iter().filter(|case| case.samples > 1);
    let full = Case { samples: 9, precision: Precision::Full, ..case(9, 48, true) };
    emulated(Build::Plain, &[Switch::Multiprocessors(1)], || {
        rows_are_independent_in(batches.chain([full, Case { samples: 2, ..split_senders() }]))
    });
}

#[test]
fn every_candidate_tiling_gives_the_same_bits() {
    emulated(Build::Plain, &[Switch::Capability(90), Switch::Multiprocessors(1)], || {
        let mut cuda = open();
        for job in
            [Case { samples: 5, tangents: 5, ..case(9, 32, false) }, Case { samples: 1, ..case(7, 96, true) }]
        {
            let mut results = |number| {
                cuda.tiling = Tiling::Candidate(number);
                let outcomes =
                    check::run(&cuda, job).unwrap().into_iter().filter(|o| o.name.starts_with("edges"));
                outcomes.flat_map(|outcome| outcome.results).map(|result| result.values).collect::<Vec<_>>()
            };
            let expected = results(0);
            (1..12).for_each(|number| assert!(results(number) == expected, "candidate {number} in {job:?}"));
        }
    });
}

#[test]
fn the_peak_is_measured() {
    emulated(Build::Sanitized, &[Switch::Multiprocessors(1)], || {
        let cuda = open();
        // Two blocks of eight warps, each with eight products a round.
        assert_eq!(cuda.saturate(3), f64::from(2 * 8 * 8 * 3 * 2 * 16 * 8 * 16));
        assert!(cuda.peak().unwrap().is_normal());
    });
}

/// Calls that the trait allows and the suite does not make: every choice of absent tangents, and the gradient
/// of one addend for a whole batch.
fn unusual_calls<B: Backend>(backend: &B, attention: bool) -> Vec<Vec<f32>> {
    let (space, samples, width, count) = (Space { atoms: 4, dim: 3 }, 19, 32, 2);
    let (nodes, coordinates) = (samples * space.atoms, space.coordinates());
    let mut stream = Noise { seed: 1, draw: 0, first: 0 }.stream(0);
    let mut random = |rows, cols| {
        let values: Vec<f32> = (0..rows * cols).map(|_| stream.random_range(-0.5..0.5)).collect();
        backend.upload(rows, cols, &values)
    };
    let mut layout = Layout::default();
    let blocks = EdgeBlocks::new(&mut layout, width, 1, attention);
    let weights = &backend.pack(&random(1, layout.parameters()), layout.blocks(), Precision::Full);
    let lengths = vec![Length { mean: 1.0, spread: 0.3 }];
    let graph = &backend.graph(&Graph { space, edge_classes: vec![0; space.atoms.pow(2)], lengths });
    let clock = &backend.upload(1, 3, &[0.8, 0.6, -0.48]);
    let [frames, update, of_frames, of_update] =
        &[1, 1, count, count].map(|n| random(samples, coordinates * n));
    let [projections, of_projections] = &[1, count].map(|n| random(nodes * n, 2 * width));

    let mut results = Vec::new();
    for choice in 0..16 {
        let [messages, moved, moves, projects] = [1, 2, 4, 8].map(|bit| choice & bit != 0);
        let update = moved.then_some(update);
        let pass = EdgePass { graph, weights, blocks, clock, frames, update, projections, messages };
        let given = EdgeTangents {
            frames: of_frames,
            update: moves.then_some(of_update),
            projections: projects.then_some(of_projections),
        };
        let output = backend.edges_tangents(&pass, &backend.edges(&pass, true).1, given);
        results.extend([Some(output.update), output.messages]);
    }
    let (input, addend, gradient) = (&random(nodes, width), &random(1, width), &random(nodes, width));
    let layer = Dense { input, weights, matrix: blocks.hidden, addend: Addend::Rows(addend) };
    let upstream = DenseUpstream {
        gradient,
        slope: Some(input),
        wants_input: false,
        input_so_far: None,
        wants_addend: true,
    };
    results.push(backend.dense_backward(&layer, upstream, None).addend);
    results.iter().flatten().map(|tensor| backend.download(tensor).unwrap()).collect()
}

#[test]
fn unusual_calls_match_the_specification() {
    emulated(Build::Sanitized, &[], || {
        for attention in [false, true] {
            let (expected, found) = (unusual_calls(&Reference, attention), unusual_calls(&open(), attention));
            assert_eq!(expected.len(), found.len());
            for (expected, found) in expected.iter().zip(&found) {
                let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
                approx::assert_abs_diff_eq!(expected[..], found[..], epsilon = 1e-5 * largest);
            }
        }
    });
}

/// The gradients of a dense layer and an edge pass, when each sample's upstream gradient is multiplied by its `size`.
fn gradients_of_sizes<B: Backend>(backend: &B, sizes: [f32; 3]) -> [Vec<f32>; 3] {
    let (space, width) = (Space { atoms: 4, dim: 3 }, 32);
    let mut stream = Noise { seed: 1, draw: 0, first: 0 }.stream(0);
    let mut random = |rows, cols, sizes: &[f32]| {
        let size = |at: usize| sizes[at * sizes.len() / (rows * cols)];
        let values: Vec<f32> = (0..rows * cols).map(|at| size(at) * stream.random_range(-0.5..0.5)).collect();
        backend.upload(rows, cols, &values)
    };
    let mut layout = Layout::default();
    let blocks = EdgeBlocks::new(&mut layout, width, 1, false);
    let weights = &backend.pack(&random(1, layout.parameters(), &[1.0]), layout.blocks(), Precision::Fast);
    let lengths = vec![Length { mean: 1.0, spread: 0.3 }];
    let graph = &backend.graph(&Graph { space, edge_classes: vec![0; space.atoms.pow(2)], lengths });
    let (clock, nodes) = (&backend.upload(1, 3, &[0.8, 0.6, 0.48]), sizes.len() * space.atoms);
    let (frames, projections) =
        (&random(sizes.len(), space.coordinates(), &[1.0]), &random(nodes, 2 * width, &[1.0]));
    let (update, gradient) =
        (&random(sizes.len(), space.coordinates(), &sizes), &random(nodes, width, &sizes));
    let mut parameters = backend.zeros(1, layout.parameters());

    let pass = EdgePass { graph, weights, blocks, clock, frames, update: None, projections, messages: true };
    let upstream = EdgeUpstream { update, messages: Some(gradient), wants_frames: false };
    let edges = backend.edges_backward(&pass, &backend.edges(&pass, true).1, upstream, Some(&mut parameters));
    let input = &random(nodes, width, &[1.0]);
    let layer = Dense { input, weights, matrix: blocks.hidden, addend: Addend::Bias(blocks.bias) };
    let upstream =
        DenseUpstream { gradient, slope: None, wants_input: true, input_so_far: None, wants_addend: false };
    let dense = backend.dense_backward(&layer, upstream, Some(&mut parameters));
    [edges.projections, dense.input.unwrap(), parameters].map(|tensor| backend.download(&tensor).unwrap())
}

#[test]
fn gradients_far_outside_the_range_of_f16_keep_their_digits() {
    emulated(Build::Plain, &[], || {
        for sizes in [[1e-20, 3e-21, 1e-22], [1e-12, 1e15, 0.0]] {
            let (expected, found) =
                (gradients_of_sizes(&Reference, sizes), gradients_of_sizes(&open(), sizes));
            // The first two results are compared sample by sample.
            for ((expected, found), parts) in expected.iter().zip(&found).zip([sizes.len(), sizes.len(), 1]) {
                let len = expected.len() / parts;
                for (expected, found) in expected.chunks(len).zip(found.chunks(len)) {
                    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
                    approx::assert_abs_diff_eq!(expected, found, epsilon = 5e-3 * largest);
                }
            }
        }
    });
}

/// The suite's limits leave room for sloppier products than these.
#[test]
fn precisions_are_as_stated() {
    emulated(Build::Plain, &[], || {
        let job = Case { tangents: 21, ..Case::small(WATER_TRIMER, 64, false) };
        let expected = check::run(&Reference, job).unwrap();
        let worst = |found: boltzjump::Result<Vec<check::Outcome>>| {
            let comparisons = check::compare(&expected, &found.unwrap(), Precision::Full);
            let products = comparisons
                .iter()
                .filter(|c| c.operation.starts_with("dense") || c.operation.starts_with("edges"));
            products.map(|comparison| comparison.error).fold(0.0, f64::max)
        };
        let cpu = worst(check::run(&Cpu::default(), job));
        let [fast, full] = [Precision::Fast, Precision::Full]
            .map(|precision| worst(check::run(&open(), Case { precision, ..job })));
        println!("worst errors: CPU {cpu:.1e}, full {full:.1e}, fast {fast:.1e}");
        assert!(full < 3.0 * cpu, "{full:e} against the CPU's {cpu:e}");
        assert!((1e-4..1.5e-2).contains(&fast), "{fast:e}");
    });
}

#[test]
fn a_real_gpu_passes_the_suite() {
    if Cuda::built_for().is_none() || Cuda::count().unwrap() == 0 {
        // The test harness would swallow `eprintln!`.
        let line = b"SKIPPED a_real_gpu_passes_the_suite: it needs a GPU and a build with nvcc\n";
        return std::io::stderr().write_all(line).unwrap();
    }
    let many_tiles = Case { samples: 3000, ..Case::small(WATER_TRIMER, 48, false) };
    match_specification(suite::cases().into_iter().chain(extreme_cases()));
    rows_are_independent_in(suite::cases().into_iter().chain([many_tiles]));
    // These fill the device, so that matrices are resident and each warp takes several turns.
    for (atoms, width, samples) in [(9, 32, 4000), (13, 128, 1400)] {
        check::verify(&Cpu::default(), &open(), Case { samples, ..case(atoms, width, false) }).unwrap();
    }
}

#[test]
fn a_wrong_kernel_fails_the_check_before_a_job() {
    emulated(Build::Plain, &[Switch::Spoil("edges_backward_full")], || {
        let outcome = check::verify(&Cpu::default(), &open(), case(3, 32, false));
        assert_device_error(outcome, &["cuda:0", "edges_backward", "Full"]);
    });
}

#[test]
fn a_gpu_that_cannot_be_used_is_refused_in_words() {
    assert_device_error(Cuda::open(Cuda::count().unwrap()), &["cannot use cuda:", "--device cpu"]);
    emulated(Build::Plain, &[Switch::Devices(0)], || {
        assert_eq!(Cuda::count().unwrap(), 0);
        assert_device_error(Cuda::open(0), &["sees no GPU"]);
    });
    emulated(Build::Plain, &[], || assert_device_error(Cuda::open(1), &["cuda:1", "sees 1"]));
    emulated(Build::Plain, &[Switch::Capability(75)], || {
        assert_eq!(Cuda::count().unwrap(), 1);
        assert_device_error(Cuda::open(0), &["sm_75", "sm_80 or later"]);
    });
    emulated(Build::Plain, &[Switch::DriverVersion(11_080)], || {
        assert_device_error(Cuda::open(0), &["CUDA 11.8", "Update"])
    });
}

#[test]
fn running_out_of_memory_fails_every_later_download() {
    emulated(Build::Plain, &[Switch::MemoryBytes(MEBIBYTE)], || {
        let cuda = open();
        let (small, sums) = (cuda.upload(1, 3, &[1.0, 2.0, 3.0]), cuda.sums(1));
        let large = cuda.combine(MEBIBYTE, &[(Scale::Constant(1.0), &small)]);
        let centred = cuda.centre(&large, 3);
        let expected = ["cuda:0", "allocate 12582912 bytes", "out of memory"];
        assert_device_error(cuda.download(&centred), &expected);
        assert_device_error(cuda.download(&small), &expected);
        assert_device_error(cuda.download_sums(&sums), &expected);
        assert_device_error(cuda.finish(), &expected);
    });
}

#[test]
fn idle_buffers_give_way_to_new_ones() {
    emulated(Build::Plain, &[Switch::MemoryBytes(MEBIBYTE)], || {
        let cuda = open();
        for percent in [20, 90, 91] {
            let zeros = cuda.download(&cuda.zeros(1, MEBIBYTE / 4 * percent / 100)).unwrap();
            assert!(zeros.iter().all(|&value| value == 0.0));
        }
    });
}

#[test]
fn nothing_is_allocated_after_warming_up() {
    emulated(Build::Plain, &[], || {
        let cuda = open();
        // The first run splits its uploads while their inbox grows.
        let [_, first, second] = [(); 3].map(|()| {
            check::run(&cuda, case(3, 32, false)).unwrap();
            cudarc::driver::result::mem_get_info().unwrap().0
        });
        assert_eq!(first, second);
    });
}

#[test]
fn any_thread_may_use_the_device_and_batches_may_be_empty() {
    emulated(Build::Plain, &[], || {
        let cuda = open();
        let noise = Noise { seed: 1, draw: 2, first: 3 };
        let draw = |rows| cuda.download(&cuda.normal(noise, rows, WATER_TRIMER)).unwrap();
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| draw(2)).join().unwrap());
        assert_eq!(elsewhere, draw(2));
        assert!(draw(0).is_empty());
    });
}

#[test]
fn tiles_fill_the_device_within_its_memory() {
    let switches = [Switch::Capability(90), Switch::Multiprocessors(132), Switch::MemoryBytes(80 << 30)];
    emulated(Build::Plain, &switches, || {
        let cuda = open();
        let water = Work { space: WATER_TRIMER, width: 64, layers: 4, mode: Mode::Tangents(21) };
        assert!(cuda.tile(water) >= 4000, "{}", cuda.tile(water));
        let largest = Work {
            space: Space { atoms: MAX_ATOMS, dim: 3 },
            width: MAX_WIDTH,
            layers: 8,
            mode: Mode::Tangents(189),
        };
        let projection_bytes = cuda.tile(largest) * MAX_ATOMS * 189 * 2 * MAX_WIDTH * size_of::<f32>();
        assert!((1..4 << 30).contains(&projection_bytes), "{projection_bytes}");
    });
}
