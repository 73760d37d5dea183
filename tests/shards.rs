//! Job arrays: shards, and their merge.

mod program;

use boltzjump::internals::run::Shard;
use program::Scratch;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const SAMPLE: &str = "sample water-1 --device cpu";

#[test]
fn shards_divide_any_run_evenly_into_few_ranges() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    for _ in 0..40 {
        let count = random.random_range(1..100);
        let samples = count + 10f64.powf(random.random_range(0.0..12.0)) as u64;
        let shards: Vec<_> =
            (0..count).map(|index| Shard::new(index, count).unwrap().ranges(samples)).collect();
        for ranges in &shards {
            let rows: u64 = ranges.iter().map(|range| range.end - range.start).sum();
            assert!(ranges.len() < 1200 && rows.abs_diff(samples / count) <= 1 + samples / count / 32);
        }
        let mut all = shards.concat();
        all.sort_by_key(|range| range.start);
        assert_eq!(
            all.iter().try_fold(0, |end, range| (range.start == end).then_some(range.end)),
            Some(samples)
        );
    }
}

#[test]
fn merged_shards_are_the_whole_run_and_extend_like_it() {
    let scratch = Scratch::new();
    for samples in [3, 4001, 9000] {
        scratch.run(&format!("{SAMPLE} --samples {samples} --out whole")).finishes();
        for shard in 0..3 {
            scratch.run(&format!("{SAMPLE} --samples {samples} --shard {shard}/3 --out {shard}")).finishes();
        }
        scratch.run("merge 2 0 1 --out merged --time-limit 0s").exits(75);
        scratch.run("merge 2 0 1 --out merged").finishes();
        scratch.assert_same_run("merged", "whole");
    }
    for out in ["whole", "merged"] {
        scratch.run(&format!("{SAMPLE} --samples 9500 --out {out}")).finishes();
    }
    scratch.assert_same_run("merged", "whole");
}

#[test]
fn merge_names_what_is_wrong() {
    let scratch = Scratch::new();
    let sample = |options: &str| scratch.run(&format!("{SAMPLE} --samples 3000 {options}"));
    for options in [
        "0/2 --out a",
        "1/2 --out b",
        "1/2 --out twin",
        "1/2 --seed 1 --out seed",
        "1/6 --out sixth",
        "3/6 --out third",
    ] {
        sample(&format!("--shard {options}")).exits(0);
    }
    sample("--shard 1/2 --out stopped --time-limit 0s --threads 1").exits(75);
    sample("--out whole").exits(0);
    scratch.run(&format!("{SAMPLE} --samples 10 --shard 1/2 --out short")).finishes();
    for (shards, words) in [
        ("third sixth", &["missing: 0,2,4-5"][..]),
        ("a stopped", &["unfinished: 1"]),
        ("a b twin", &["twin", "overlaps b"]),
        ("a sixth", &["0/2 there and 1/6 here", "overlap"]),
        ("a seed", &["`seed` is 0 there and 1 here"]),
        ("a short", &["`samples` is 3000 there and 10 here"]),
        ("a b whole", &["whole", "not a shard"]),
        ("a nowhere", &["nowhere"]),
    ] {
        scratch.run(&format!("merge {shards} --out merged")).fails(words);
        assert!(!scratch.path("merged").exists());
    }
    scratch.run("merge a b --out a").fails(&["another run"]);
    for name in ["b/positions.npy", "b/chunks.bin"] {
        scratch.write(name, &scratch.read(name)[..100]);
        scratch.run(&format!("merge a b --out {}", &name[2..5])).fails(&["b: this shard is damaged"]);
        sample("--shard 1/2 --out b").exits(0);
        scratch.run(&format!("merge a b --out {}", &name[2..5])).finishes();
        scratch.assert_same_run(&name[2..5], "whole");
    }
}

#[test]
fn a_slurm_array_of_any_range_gives_shards_only_when_asked() {
    let scratch = Scratch::new();
    let task = |id, [min, max, step, count]: [u32; 4], options: &str| {
        let values = [("ID", id), ("MIN", min), ("MAX", max), ("STEP", step), ("COUNT", count)];
        let exports =
            values.map(|(name, value)| format!("export SLURM_ARRAY_TASK_{name}={value}")).join("; ");
        scratch.run_after(&exports, &format!("{SAMPLE} --samples 100{options}"))
    };
    for id in [5, 15, 25] {
        task(id, [5, 25, 10, 3], " --shard slurm").exits(0);
    }
    let shards = [0, 1, 2].map(|index| format!("runs/water-1-shard-{index}-of-3")).join(" ");
    scratch.run(&format!("merge {shards} --out merged")).finishes();
    task(15, [5, 25, 10, 3], "").exits(0);
    scratch.assert_same_run("merged", "runs/water-1-1");
    assert!(task(2, [1, 7, 1, 3], " --shard slurm").exits(2).stderr.contains("not a range"));
    for (shard, words) in [("slurm", "--array"), ("4/4", "from 0 to 3"), ("4", "I/COUNT")] {
        assert!(scratch.run(&format!("{SAMPLE} --shard {shard}")).exits(2).stderr.contains(words));
    }
}

#[test]
fn threads_honour_the_allocation() {
    let scratch = Scratch::new();
    for variable in ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS"] {
        scratch
            .run_after(&format!("export {variable}=1"), &format!("{SAMPLE} --samples 9 --out {variable}"))
            .finishes();
        assert_eq!(scratch.json(&format!("{variable}/run.json"))["workers"][0]["threads"], 1);
    }
}
