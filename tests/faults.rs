//! Jobs that are killed, and files that are damaged or cannot grow.

mod program;

use program::{Finished, Scratch, recipe};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::fs;
use std::time::Instant;

const RUN: [&str; 3] = ["positions.npy", "log_weights.npy", "energies.npy"];

/// Runs `command` into `whole/NAME`, and then into `cut/NAME` with so many kills at random moments. `check` looks at
/// what each start leaves, and is told whether it finished.
fn kill(scratch: &Scratch, (command, name): (&str, &str), kills: usize, check: impl Fn(bool)) {
    let (started, mut random) = (Instant::now(), Xoshiro256PlusPlus::seed_from_u64(0));
    scratch.run(&format!("{command} --out whole/{name}")).finishes();
    let (duration, command, mut killed) = (started.elapsed(), format!("{command} --out cut/{name}"), 0);
    while killed < kills {
        let mut child = scratch.start(&command);
        std::thread::sleep(duration.mul_f64(random.random::<f64>().powi(2)));
        child.kill().unwrap();
        let finished = Finished::of(child);
        check(finished.status.is_some());
        if finished.status.is_some() {
            finished.finishes();
            fs::remove_dir_all(scratch.path("cut")).unwrap();
        } else {
            killed += 1;
        }
    }
    scratch.run(&command).finishes();
    check(true);
}

/// Whatever bears a finished file's name must be right.
fn check_run(scratch: &Scratch, is_finished: bool) {
    if is_finished || scratch.path("cut/run/summary.json").exists() {
        scratch.assert_same_run("cut/run", "whole/run");
    }
    for name in RUN.iter().filter(|name| scratch.path("cut/run").join(name).exists()) {
        assert!(scratch.read(&format!("cut/run/{name}")) == scratch.read(&format!("whole/run/{name}")));
    }
}

#[test]
fn sampling_survives_a_hundred_kills() {
    let scratch = Scratch::new();
    let command = ("sample water-1 --samples 12000 --device cpu", "run");
    kill(&scratch, command, 100, |is_finished| check_run(&scratch, is_finished));
}

#[test]
fn merging_survives_kills() {
    let scratch = Scratch::new();
    for shard in 0..2 {
        let command = "sample gmm-2 --method ddpm --steps 1 --samples 1e6 --device cpu";
        scratch.run(&format!("{command} --shard {shard}/2 --out {shard}")).finishes();
    }
    kill(&scratch, ("merge 0 1", "run"), 20, |is_finished| check_run(&scratch, is_finished));
}

#[test]
fn training_survives_kills() {
    let scratch = Scratch::new();
    scratch.write(
        "recipe.toml",
        recipe(2500, 32, "loss.kind = 'denoiser'\nnetwork = { width = 32, layers = 3 }"),
    );
    kill(&scratch, ("train recipe.toml --device cpu --threads 1", "run"), 10, |is_finished| {
        if is_finished || scratch.path("cut/run/model.safetensors").exists() {
            scratch.assert_same_training("cut/run", "whole/run");
        }
    });
}

#[test]
fn mcmc_survives_kills() {
    let scratch = Scratch::new();
    kill(&scratch, ("mcmc water-1 --samples 30000", "frames.npy"), 30, |is_finished| {
        if is_finished || scratch.path("cut/frames.npy").exists() {
            assert!(scratch.read("cut/frames.npy") == scratch.read("whole/frames.npy"));
        }
    });
}

#[test]
fn a_full_disk_is_an_error_and_the_run_goes_on_once_there_is_room() {
    let (scratch, command) = (Scratch::new(), "sample water-1 --samples 20000 --device cpu --out");
    scratch.run(&format!("{command} whole/run")).finishes();
    let command = format!("{command} cut/run");
    scratch.run_after("ulimit -f 600", &command).fails(&["positions.npy.partial", "too large"]);
    check_run(&scratch, false);
    let [array, aside] = ["cut/run/energies.npy.partial", "aside"].map(|name| scratch.path(name));
    fs::rename(&array, &aside).unwrap();
    std::os::unix::fs::symlink("/dev/full", &array).unwrap();
    scratch.run(&command).fails(&["energies.npy.partial", "No space left"]);
    check_run(&scratch, false);
    fs::rename(&aside, &array).unwrap();
    scratch.run(&command).exits(0);
    check_run(&scratch, true);
}

#[test]
fn damaged_samples_are_drawn_again() {
    let (scratch, command) = (Scratch::new(), "sample water-1 --device cpu --out");
    let run = |options: &str| scratch.run(&format!("{command} {options}"));
    run("whole/run --samples 3000").exits(0);
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    for (round, name) in RUN.into_iter().chain(["chunks.bin", "summary.json"]).cycle().take(20).enumerate() {
        run("cut/run --samples 1000").exits(0);
        run("cut/run --samples 2000").exits(0);
        let is_stopped = round % 2 == 0 && name != "summary.json";
        if is_stopped {
            run("cut/run --samples 3000 --time-limit 0s --threads 1").exits(75);
        }
        let name =
            format!("cut/run/{name}{}", if is_stopped && name.ends_with("npy") { ".partial" } else { "" });
        let mut bytes = scratch.read(&name);
        let place = random.random_range(0..bytes.len());
        match round % 3 {
            0 => bytes[place] ^= 1,
            _ => bytes.truncate(place),
        }
        scratch.write(&name, bytes);
        // Twice, so that the records of the repair are read back too.
        for _ in 0..2 {
            run("cut/run --samples 3000").exits(0);
            check_run(&scratch, true);
        }
        fs::remove_dir_all(scratch.path("cut")).unwrap();
    }
}

#[test]
fn an_array_that_is_removed_or_cut_short_during_a_run_ends_it() {
    let scratch = Scratch::new();
    for out in ["removed", "cut"] {
        let mut child =
            scratch.start(&format!("sample water-1 --samples 1e8 --device cpu --threads 1 --out {out}"));
        scratch.wait_for(&format!("{out}/chunks.bin"), &mut child);
        let path = scratch.path(&format!("{out}/energies.npy.partial"));
        if out == "cut" { fs::write(path, []) } else { fs::remove_file(path) }.unwrap();
        Finished::of(child).fails(&["energies.npy", "during the run"]);
    }
}

#[test]
fn damaged_records_are_redone_or_named() {
    let scratch = Scratch::new();
    let halve = |name: &str| scratch.write(name, &scratch.read(name)[..scratch.read(name).len() / 2]);
    scratch.write("recipe.toml", recipe(1000, 8, "loss.kind = 'denoiser'"));
    let command = "train recipe.toml --device cpu --out";
    scratch.run(&format!("{command} whole")).finishes();
    while !scratch.path("cut/state.bin").exists() {
        scratch.run(&format!("{command} cut --time-limit 0s")).exits(75);
    }
    halve("cut/journal.bin");
    halve("cut/state.bin");
    scratch.run(&format!("{command} cut")).fails(&["state.bin", "damaged", "remove it"]);
    fs::remove_file(scratch.path("cut/state.bin")).unwrap();
    scratch.run(&format!("{command} cut")).finishes();
    scratch.assert_same_training("cut", "whole");
    halve("cut/run.json");
    scratch.run(&format!("{command} cut")).fails(&["run.json", "damaged"]);
}
