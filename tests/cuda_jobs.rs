//! Whole commands on the emulated GPU: the real program, its real host code and the shipped kernels.

mod emulator;
mod program;

use emulator::{Build, Emulator, Switch};
use program::{Finished, PROGRAM, Scratch, recipe};

/// `None` where the emulator cannot be built.
fn emulated(scratch: &Scratch, build: Build, switches: &[Switch], arguments: &str) -> Option<Finished> {
    let emulator = switches.iter().fold(Emulator::new(build), |emulator, &switch| emulator.with(switch));
    Some(scratch.run_as(emulator.command(PROGRAM)?, arguments))
}

#[track_caller]
fn assert_within(found: &[f64], expected: &[f64], limit: f64) {
    assert_eq!(found.len(), expected.len());
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            found == expected || (found - expected).abs() <= limit,
            "element {at} is {found}, expected {expected}"
        );
    }
}

#[test]
fn samples_match_the_cpus() {
    for (build, sampler) in [
        (Build::Sanitized, "water-1 --samples 70 --precision fast"),
        (Build::Plain, "water-3 --samples 3 --precision fast"),
        (Build::Sanitized, "water-1 --samples 9 --method bridge"),
        (Build::Sanitized, "gmm-2-3d --samples 9 --method ddpm --steps 30"),
        (Build::Sanitized, "water-1 --samples 9 --method ddpm --steps 30"),
    ] {
        let scratch = Scratch::new();
        let Some(run) = emulated(&scratch, build, &[], &format!("sample {sampler} --device cuda --out gpu"))
        else {
            return;
        };
        run.exits(0);
        scratch.run(&format!("sample {sampler} --device cpu --out cpu")).exits(0);
        assert_eq!(scratch.summary("gpu")["device"], "cuda:0");
        assert_eq!(scratch.summary("gpu")["precision"], "fast");
        let positions = |folder| {
            scratch
                .array::<f32>(&format!("{folder}/positions.npy"))
                .into_iter()
                .map(f64::from)
                .collect::<Vec<_>>()
        };
        assert_within(&positions("gpu"), &positions("cpu"), 2e-3);
        assert_within(&scratch.array("gpu/log_weights.npy"), &scratch.array("cpu/log_weights.npy"), 0.1);
    }
}

#[test]
fn samples_do_not_depend_on_the_order_of_threads_or_the_size_of_the_gpu() {
    let scratch = Scratch::new();
    for (out, switches) in [
        ("a", [Switch::Seed(1), Switch::Multiprocessors(1)]),
        ("b", [Switch::Seed(2), Switch::Multiprocessors(5)]),
    ] {
        let Some(run) = emulated(
            &scratch,
            Build::Plain,
            &switches,
            &format!("sample water-1 --samples 300 --precision fast --out {out}"),
        ) else {
            return;
        };
        run.exits(0);
        assert_eq!(scratch.summary(out)["device"], "cuda:0");
    }
    assert!(scratch.arrays("a") == scratch.arrays("b"));
}

#[test]
fn training_steps_match_the_cpus() {
    // The residuals of a finished model are as small as the rounding, so this one is barely trained.
    let first = Scratch::new();
    first.write(
        "recipe.toml",
        recipe(100, 16, "loss.kind = \"denoiser\"\nnetwork = { width = 32, layers = 3 }"),
    );
    first.run("train recipe.toml --device cpu --out run").exits(0);
    for loss in ["kind = \"denoiser\"", "kind = \"bctm\"", "kind = \"finished\", jumps = 5"] {
        let scratch = Scratch::new();
        scratch.write("start", first.read("run/model.safetensors"));
        scratch.write(
            "recipe.toml",
            recipe(3, 13, &format!("loss = {{ {loss} }}\noptimiser.learning_rate = 1e-3")),
        );
        let Some(run) = emulated(
            &scratch,
            Build::Sanitized,
            &[],
            "train recipe.toml --from start --device cuda --out gpu",
        ) else {
            return;
        };
        run.exits(0);
        scratch.run("train recipe.toml --from start --device cpu --out cpu").exits(0);
        // The second line of the log comes after two updates of the weights.
        for column in ["loss", "gradient_norm"] {
            let logs = |folder| scratch.logged(folder, column).iter().map(|x| x.ln()).collect::<Vec<_>>();
            assert_within(&logs("gpu"), &logs("cpu"), 0.01);
        }
    }
}

/// Runs a command on both devices, into `gpu` and `cpu` with this suffix.
fn on_both(scratch: &Scratch, build: Build, command: &str, suffix: &str) -> Option<()> {
    emulated(scratch, build, &[], &format!("{command} --device cuda --out gpu{suffix}"))?.exits(0);
    scratch.run(&format!("{command} --device cpu --out cpu{suffix}")).exits(0);
    Some(())
}

#[test]
fn every_consistency_loss_matches_the_cpus_with_both_networks() {
    for (system, network) in [("gmm-2-3d", "mlp"), ("lj-3", "egnn")] {
        let scratch = Scratch::new();
        let recipe = |steps, loss: &str| {
            let network = format!("network = {{ kind = '{network}', width = 16, layers = 1 }}");
            scratch.write(
                "recipe.toml",
                format!("system = '{system}'\nframes = 200\nsteps = {steps}\nbatch = 7\n{network}\n{loss}"),
            );
        };
        recipe(50, "loss.kind = 'denoiser'");
        scratch.run("train recipe.toml --device cpu --out start").exits(0);
        for kind in ["ct", "cd", "cm-s", "icm", "ctm", "bcm", "bcm-distilled"] {
            let grid = if kind == "ctm" { "" } else { "loss.intervals = [10, 20]" };
            recipe(3, &format!("loss.kind = '{kind}'\n{grid}"));
            let Some(()) =
                on_both(&scratch, Build::Plain, "train recipe.toml --from start/model.safetensors", kind)
            else {
                return;
            };
            for column in ["loss", "gradient_norm", "wasserstein"] {
                let logs = |device| {
                    scratch
                        .logged(&format!("{device}{kind}"), column)
                        .iter()
                        .map(|x| x.ln())
                        .collect::<Vec<_>>()
                };
                assert_within(&logs("gpu"), &logs("cpu"), 0.02);
            }
        }
    }
}

#[test]
fn an_mlp_and_the_exact_score_sample_and_invert_as_on_the_cpu() {
    let scratch = Scratch::new();
    scratch
        .write("recipe.toml", "system = 'gmm-2-3d'\nsteps = 500\nloss.kind = 'denoiser'\nnetwork.width = 32");
    scratch.run("train recipe.toml --device cpu --out mlp").exits(0);
    scratch.run("mcmc gmm-2-3d --samples 5 --out true.npy").exits(0);
    for (name, model) in [("-mlp", "mlp/model.safetensors"), ("-exact", "gmm-2-3d")] {
        let Some(()) =
            on_both(&scratch, Build::Sanitized, &format!("evaluate {model} true.npy --steps 6"), name)
        else {
            return;
        };
        let log_q = |device| scratch.array(&format!("{device}{name}/log_q.npy"));
        assert_within(&log_q("gpu"), &log_q("cpu"), 0.02);

        on_both(
            &scratch,
            Build::Sanitized,
            &format!("generate {model} --samples 20 --sampler heun --steps 8"),
            &format!("{name}-run"),
        );
        let positions = |device| {
            scratch
                .array::<f32>(&format!("{device}{name}-run/positions.npy"))
                .into_iter()
                .map(f64::from)
                .collect::<Vec<_>>()
        };
        assert_within(&positions("gpu"), &positions("cpu"), 1e-3);
    }
}

#[test]
fn the_bridge_loss_and_a_jump_match_the_cpus() {
    let scratch = Scratch::new();
    scratch.write("recipe.toml", recipe(2, 5, "loss.kind = 'bridge'\noptimiser.learning_rate = 1e-5"));
    let Some(()) = on_both(&scratch, Build::Plain, "train recipe.toml --from water-1", "") else { return };
    for column in ["loss", "gradient_norm"] {
        let logs = |device| scratch.logged(device, column).iter().map(|x| x.ln()).collect::<Vec<_>>();
        assert_within(&logs("gpu"), &logs("cpu"), 0.02);
    }
    scratch.run("mcmc water-1 --samples 5 --out true.npy").exits(0);
    on_both(&scratch, Build::Plain, "jump water-1 true.npy --to 0.02", ".npy");
    let landed = |name| scratch.array::<f32>(name).into_iter().map(f64::from).collect::<Vec<_>>();
    assert_within(&landed("gpu.npy"), &landed("cpu.npy"), 1e-4);
}

#[test]
fn doctor_compares_every_operation() {
    let scratch = Scratch::new();
    let Some(run) = emulated(&scratch, Build::Plain, &[], "doctor --samples 1") else { return };
    let printed = run.exits(0).stdout;
    for operation in ["normal", "add_log_det", "adam", "dense_backward", "edges_tangents", "loss"] {
        assert!(
            printed.lines().any(|line| line.starts_with(operation) && line.ends_with("ok")),
            "{operation}: {printed}"
        );
    }
    let printed = emulated(&scratch, Build::Plain, &[Switch::Spoil("adam")], "doctor --samples 1")
        .unwrap()
        .exits(1)
        .stdout;
    let mismatches: Vec<_> = printed.lines().filter(|line| line.contains("MISMATCH")).collect();
    assert!(!mismatches.is_empty() && mismatches.iter().all(|line| line.starts_with("adam")), "{printed}");
}

#[test]
fn a_wrong_kernel_stops_every_job_before_it_starts() {
    for command in ["sample water-1", "train recipe.toml", "tune water-1"] {
        let scratch = Scratch::new();
        scratch.write("recipe.toml", recipe(3, 8, "loss.kind = \"denoiser\""));
        let Some(run) = emulated(
            &scratch,
            Build::Plain,
            &[Switch::Spoil("edges_tangents")],
            &format!("{command} --out run"),
        ) else {
            return;
        };
        run.fails(&["disagrees", "edges_tangents", "doctor"]);
        assert!(
            std::fs::read_dir(scratch.path("run")).map_or(0, Iterator::count) == 0
                && !scratch.path("run").is_file()
        );
    }
}

#[test]
fn there_is_no_silent_fall_back() {
    let scratch = Scratch::new();
    let run = |switch, options| {
        emulated(&scratch, Build::Plain, &[switch], &format!("sample water-1 --samples 10 {options}"))
    };
    let Some(missing) = run(Switch::NoDevice, "--device cuda") else { return };
    missing.fails(&["GPU"]);
    run(Switch::Capability(70), "--device auto").unwrap().fails(&["sm_70", "--device cpu"]);
    for (switch, options, out) in
        [(Switch::NoDevice, "--out none", "none"), (Switch::Capability(70), "--device cpu --out old", "old")]
    {
        run(switch, options).unwrap().exits(0);
        assert_eq!(scratch.summary(out)["device"], "cpu");
    }
}
