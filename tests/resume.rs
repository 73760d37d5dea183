//! Jobs that are stopped, extended or started again.

mod program;

use program::{Finished, Scratch, recipe, signal};
use std::os::unix::fs::PermissionsExt;

const STOPPED: i32 = 75;

/// Repeats a command with a time limit that has run out, so that each start does the least that it can.
fn stop_and_go(scratch: &Scratch, command: &str, starts: usize) {
    for _ in 0..starts {
        let log = scratch.run(&format!("{command} --time-limit 0s")).exits(STOPPED).stderr;
        assert!(log.contains("the same command goes on") && !log.contains("error"), "{log}");
    }
}

#[test]
fn a_signal_stops_a_run_and_the_same_command_finishes_it() {
    let (scratch, command) = (Scratch::new(), "sample water-1 --device cpu --out");
    scratch.run(&format!("{command} whole --samples 30000")).finishes();
    for name in ["TERM", "USR1", "INT"] {
        scratch.run(&format!("{command} {name} --samples 30000 --time-limit 0s")).exits(STOPPED);
        scratch.run(&format!("{command} {name} --samples 30000")).finishes();
        // Too long to end before the signal comes.
        let mut child = scratch.start(&format!("{command} {name} --samples 1e8"));
        scratch.wait_for(&format!("{name}/energies.npy.partial"), &mut child);
        signal(child.id(), name);
        Finished::of(child).exits(STOPPED);
        assert!(["summary.json", "energies.npy"].iter().all(|file| !scratch.path(name).join(file).exists()));
        scratch.run(&format!("{command} {name} --samples 30000")).fails(&["lose work", "--shrink"]);
        scratch.run(&format!("{command} {name} --samples 30000 --shrink")).finishes();
        scratch.assert_same_run(name, "whole");
    }
}

#[test]
fn a_larger_count_extends_a_run() {
    let scratch = Scratch::new();
    for (command, arrays) in
        [("sample water-1", 3), ("generate water-1", 2), ("sample gmm-2 --method ddpm --steps 9", 3)]
    {
        let run =
            |out, samples| scratch.run(&format!("{command} --device cpu --out {out} --samples {samples}"));
        for samples in [3, 1000, 2345] {
            run("grown", samples).finishes();
        }
        run("whole", 2345).finishes();
        for name in &["positions", "energies", "log_weights"][..arrays] {
            assert!(scratch.read(&format!("grown/{name}.npy")) == scratch.read(&format!("whole/{name}.npy")));
        }
        for key in ["observables", "log_z", "pareto_k", "network_evaluations"] {
            assert_eq!(scratch.summary("grown")[key], scratch.summary("whole")[key]);
        }
        run("grown", 2000).fails(&["2345", "2000", "lose work"]);
        run("whole --shrink", 777).finishes();
        run("short", 777).finishes();
        assert!(scratch.read("whole/positions.npy") == scratch.read("short/positions.npy"));
        assert_eq!(scratch.summary("whole")["observables"], scratch.summary("short")["observables"]);
        ["grown", "whole", "short"]
            .iter()
            .for_each(|out| std::fs::remove_dir_all(scratch.path(out)).unwrap());
    }
}

#[test]
fn a_finished_job_is_left_as_it_is() {
    let scratch = Scratch::new();
    scratch.write("recipe.toml", recipe(5, 8, "loss.kind = 'denoiser'"));
    for (command, file) in [
        ("sample water-1 --samples 500 --device cpu --out run", "run/summary.json"),
        ("train recipe.toml --device cpu --out trained", "trained/model.safetensors"),
        ("mcmc water-1 --samples 500 --out frames.npy", "frames.npy"),
    ] {
        let written = || {
            scratch.run(command).finishes();
            (scratch.read(file), scratch.path(file).metadata().unwrap().modified().unwrap())
        };
        assert!(written() == written(), "{command}");
    }
}

#[test]
fn other_settings_are_refused_by_name() {
    let scratch = Scratch::new();
    let sample = |options: &str| scratch.run(&format!("sample {options} --device cpu --out run"));
    sample("water-1 --time-limit 0s").exits(STOPPED);
    sample("water-1 --seed 4").fails(&["`seed` is 0 there and 4 here"]);
    sample("water-1 --method bridge").fails(&["`method` is jacobian there and bridge here"]);
    sample("water-1 --no-positions").fails(&["`positions`"]);
    sample("water-1 --shard 0/2").fails(&["`shard` is not set there and 0/2 here"]);
    sample("water-3").fails(&["`model_checksum`", "water-1 at 200 K there"]);

    scratch.write("recipe.toml", recipe(5, 8, "loss.kind = 'denoiser'"));
    stop_and_go(&scratch, "train recipe.toml --device cpu --out trained", 1);
    scratch.write("recipe.toml", recipe(5, 8, "loss.kind = 'denoiser'\noptimiser.clip = 2"));
    scratch
        .run("train recipe.toml --device cpu --out trained")
        .fails(&["`optimiser.clip` is 1.0 there and 2.0 here"]);
    stop_and_go(&scratch, "fit water-1 --device cpu", 1);
    scratch.run("fit water-1 --device cpu --minutes 3").fails(&["`minutes`"]);
    stop_and_go(&scratch, "mcmc water-1 --out frames.npy", 1);
    scratch.run("mcmc water-1 --temperature 300 --out frames.npy").fails(&["200 K there", "300 K here"]);
}

#[test]
fn without_a_folder_named_an_unfinished_run_is_found() {
    let scratch = Scratch::new();
    stop_and_go(&scratch, "sample water-1 --device cpu --seed 1", 1);
    stop_and_go(&scratch, "sample water-1 --device cpu --seed 2", 2);
    scratch.run("sample water-1 --device cpu --seed 2").finishes();
    assert_eq!(scratch.summary("runs/water-1-2")["seed"], 2);
    assert_eq!(std::fs::read_dir(scratch.path("runs")).unwrap().count(), 2);
}

#[test]
fn two_processes_cannot_write_one_folder() {
    let (scratch, command) =
        (Scratch::new(), "sample water-1 --samples 1e8 --device cpu --threads 1 --out run");
    let mut child = scratch.start(command);
    scratch.wait_for("run/chunks.bin", &mut child);
    let second = scratch.run(command);
    child.kill().unwrap();
    child.wait().unwrap();
    second.fails(&["another process"]);
}

#[test]
fn a_run_without_positions_has_the_same_weights_and_estimates() {
    let scratch = Scratch::new();
    scratch.run("sample water-1 --samples 999 --device cpu --out all").finishes();
    scratch.run("sample water-1 --samples 999 --device cpu --out lean --no-positions").finishes();
    assert!(!scratch.path("lean/positions.npy").exists());
    assert!(scratch.read("lean/log_weights.npy") == scratch.read("all/log_weights.npy"));
    assert_eq!(scratch.summary("lean")["observables"], scratch.summary("all")["observables"]);
}

#[test]
fn tuning_within_a_run_resumes() {
    for sampler in ["water-1 --steps 3", "gmm-2 --method bridge --steps 2"] {
        let (scratch, command) =
            (Scratch::new(), format!("sample {sampler} --samples 100 --device cpu --out"));
        let status = scratch.run(&format!("{command} whole")).status.unwrap();
        stop_and_go(&scratch, &format!("{command} cut"), 80);
        scratch.run(&format!("{command} cut")).exits(status);
        scratch.assert_same_run("cut", "whole");
        assert!(!scratch.path("cut/journal.bin").exists());
    }
}

#[test]
fn resumed_training_equals_uninterrupted_training() {
    let scratch = Scratch::new();
    scratch.run("mcmc water-1 --samples 500 --out frames.npy").exits(0);
    for (name, loss) in [
        ("denoiser", "optimiser.algorithm = 'soap'"),
        ("bctm", ""),
        ("icm", ""),
        ("finished", "loss.jumps = 3"),
    ] {
        scratch.write("recipe.toml", recipe(120, 40, &format!("loss.kind = '{name}'\n{loss}")));
        let command = "train recipe.toml --from water-1 --data frames.npy --device cpu --out";
        scratch.run(&format!("{command} {name}")).exits(0);
        stop_and_go(&scratch, &format!("{command} {name}-cut --threads 3"), 3);
        scratch.run(&format!("{command} {name}-cut")).exits(0);
        scratch.assert_same_training(&format!("{name}-cut"), name);
    }
}

#[test]
fn a_resumed_fit_equals_an_uninterrupted_one() {
    let scratch = Scratch::new();
    // Every stage takes one step, whatever the clock says.
    let command = "fit gmm-2 --minutes 1e-9 --device cpu --out";
    let status = scratch.run(&format!("{command} whole")).status.unwrap();
    stop_and_go(&scratch, &format!("{command} cut"), 8);
    for _ in 0..2 {
        scratch.run(&format!("{command} cut")).exits(status);
    }
    let [cut, whole] = ["cut", "whole"].map(|name| scratch.model(name));
    assert!(cut.networks == whole.networks && cut.jacobian == whole.jacobian && cut.history.len() == 4);
    assert!(!scratch.path("cut.checkpoint").exists());
    scratch.run(&format!("{command} cut --seed 1")).fails(&["already exists", "`seed`"]);
}

#[test]
fn mcmc_resumes_and_extends() {
    let scratch = Scratch::new();
    let command = |out: &str, samples: usize| format!("mcmc water-1 --samples {samples} --out {out}.npy");
    scratch.run(&command("whole", 3001)).exits(0);
    stop_and_go(&scratch, &command("cut", 3001), 30);
    scratch.run(&command("cut", 3001)).exits(0);
    assert!(scratch.read("cut.npy") == scratch.read("whole.npy"));

    let first = scratch.array::<f64>("whole.npy");
    scratch.run(&command("whole", 5000)).exits(0);
    scratch.run(&command("cut", 3100)).exits(0);
    stop_and_go(&scratch, &command("cut", 5000), 2);
    scratch.run(&command("cut", 5000)).exits(0);
    let all = scratch.array::<f64>("cut.npy");
    assert!(all.len() == 5000 * 9 && all.starts_with(&first) && all == scratch.array::<f64>("whole.npy"));

    std::fs::copy(scratch.path("cut.npy"), scratch.path("mine.npy")).unwrap();
    scratch.run(&command("mine", 6000)).fails(&["already exists"]);
    std::fs::remove_file(scratch.path("cut.npy")).unwrap();
    scratch.run(&(command("cut", 10) + " --seed 1")).exits(0);
    for samples in [10, 20] {
        scratch.run(&format!("mcmc gmm-2 --samples {samples} --out points.npy")).exits(0);
    }
}

#[test]
fn files_have_the_permissions_of_the_umask() {
    for (umask, expected) in [("002", 0o664), ("027", 0o640)] {
        let scratch = Scratch::new();
        scratch.write("recipe.toml", recipe(5, 8, "loss.kind = 'denoiser'"));
        for command in ["sample water-1 --samples 9 --out run", "train recipe.toml --out trained"] {
            scratch.run_after(&format!("umask {umask}"), &format!("{command} --device cpu")).finishes();
        }
        for file in ["run", "trained"].iter().flat_map(|name| std::fs::read_dir(scratch.path(name)).unwrap())
        {
            let file = file.unwrap();
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, expected, "{file:?}");
        }
    }
}

#[test]
fn a_log_gets_plain_lines_with_the_rate_and_the_time_left() {
    let scratch = Scratch::new();
    let mut child = scratch.start("sample water-3 --samples 1e7 --device cpu --threads 1");
    let lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
    let line = lines.map(Result::unwrap).find(|line| line.contains("/s")).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(
        line.starts_with("sampling: ") && line.contains(" of 10000000 (") && line.ends_with(" left"),
        "{line}"
    );
    assert!(!line.contains(char::is_control));
}

#[test]
fn a_time_limit_must_say_its_unit() {
    let scratch = Scratch::new();
    let run = |limit| scratch.run(&format!("sample water-1 --samples 9 --device cpu --time-limit {limit}"));
    ["1h30m", "11:50:00", "1-00:00:00"].into_iter().for_each(|limit| _ = run(limit).finishes());
    ["30", "10:00", "5M", "soon"]
        .into_iter()
        .for_each(|limit| assert!(run(limit).exits(2).stderr.contains("30m")));
}
