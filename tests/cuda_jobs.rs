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
        run.finishes();
        scratch.run(&format!("sample {sampler} --device cpu --out cpu")).finishes();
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
    emulated(scratch, build, &[], &format!("{command} --device cuda --out gpu{suffix}"))?.finishes();
    scratch.run(&format!("{command} --device cpu --out cpu{suffix}")).finishes();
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
        let results = ["run", "run/summary.json", "run/checkpoint.safetensors", "run/model.safetensors"];
        assert!(!results.iter().any(|name| scratch.path(name).is_file()));
    }
}

#[test]
fn there_is_no_silent_fall_back() {
    let scratch = Scratch::new();
    let run = |switch, options| {
        emulated(&scratch, Build::Plain, &[switch], &format!("sample water-1 --samples 10 {options}"))
    };
    let Some(missing) = run(Switch::Devices(0), "--device cuda") else { return };
    missing.fails(&["GPU"]);
    run(Switch::Capability(70), "--device auto").unwrap().fails(&["sm_70", "--device cpu"]);
    for (switch, options, out) in [
        (Switch::Devices(0), "--out none", "none"),
        (Switch::Capability(70), "--device cpu --out old", "old"),
    ] {
        run(switch, options).unwrap().finishes();
        assert_eq!(scratch.summary(out)["device"], "cpu");
    }
}

#[test]
fn several_gpus_in_one_process_share_a_run_and_give_the_same_samples() {
    let (scratch, command) = (Scratch::new(), "sample water-1 --samples 100 --precision fast");
    let three = [Switch::Devices(3), Switch::Trace("calls")];
    let Some(run) =
        emulated(&scratch, Build::Plain, &three, &format!("{command} --device cuda:all --out all"))
    else {
        return;
    };
    run.exits(0);
    let calls = String::from_utf8(scratch.read("calls")).unwrap();
    assert!(calls.contains("cuMemcpyDtoHAsync_v2 on 1") && calls.contains("cuMemcpyDtoHAsync_v2 on 2"));
    assert_eq!(scratch.summary("all")["device"], "cuda (3 ranks)");
    let log =
        emulated(&scratch, Build::Plain, &three, &format!("{command} --out one")).unwrap().finishes().stderr;
    assert!(log.contains("one of 3 GPUs"), "{log}");
    scratch.assert_same_run("all", "one");
}

#[test]
fn several_gpus_train_as_one_does() {
    let scratch = Scratch::new();
    scratch
        .write("recipe.toml", recipe(3, 13, "loss.kind = 'denoiser'\nnetwork = { width = 32, layers = 2 }"));
    for (device, out) in [("cuda:all", "all"), ("cuda:1", "one")] {
        let command = format!("train recipe.toml --device {device} --out {out}");
        let Some(run) = emulated(&scratch, Build::Plain, &[Switch::Devices(2)], &command) else { return };
        run.exits(0);
    }
    for column in ["loss", "gradient_norm"] {
        let logs = |folder| scratch.logged(folder, column).iter().map(|x| x.ln()).collect::<Vec<_>>();
        assert_within(&logs("all"), &logs("one"), 1e-3);
    }
}

#[test]
fn a_run_goes_on_on_another_device_and_records_both() {
    let scratch = Scratch::new();
    let command = "sample water-1 --precision fast --out run --samples";
    let Some(run) = emulated(&scratch, Build::Plain, &[], &format!("{command} 20")) else { return };
    run.finishes();
    let first = scratch.array::<f64>("run/log_weights.npy");
    scratch.run(&format!("{command} 50 --device cpu")).finishes();
    scratch.run("sample water-1 --samples 50 --device cpu --out cpu").finishes();
    let [both, cpu] = ["run", "cpu"].map(|folder| scratch.array::<f64>(&format!("{folder}/log_weights.npy")));
    assert!(both[..20] == first && both[..20] != cpu[..20] && both[20..] == cpu[20..]);
    assert_eq!(scratch.summary("run")["device"], "cpu, cuda:0");
    assert_eq!(scratch.json("run/run.json")["workers"].as_array().unwrap().len(), 2);
}

#[test]
fn a_gpu_resumes_training_exactly() {
    let scratch = Scratch::new();
    scratch.run("mcmc water-1 --samples 200 --out frames.npy").exits(0);
    scratch
        .write("recipe.toml", recipe(3, 5, "loss.kind = 'denoiser'\nnetwork = { width = 16, layers = 1 }"));
    for (options, status) in [("--out whole", 0), ("--out cut --time-limit 0s", 75), ("--out cut", 0)] {
        let command = format!("train recipe.toml --data frames.npy {options}");
        let Some(run) = emulated(&scratch, Build::Plain, &[], &command) else { return };
        run.exits(status);
    }
    scratch.assert_same_training("cut", "whole");
}

#[cfg(feature = "mpi")]
#[test]
fn each_rank_takes_the_gpu_of_its_local_rank() {
    let scratch = Scratch::new();
    let Some(mut mpirun) = Emulator::new(Build::Plain).with(Switch::Devices(2)).command("mpirun") else {
        return;
    };
    // Each rank gets a trace of its own.
    let script = "BOLTZJUMP_EMULATOR_TRACE=calls-$OMPI_COMM_WORLD_RANK exec \"$0\" \"$@\"";
    mpirun.args(program::MPIRUN_OPTIONS.split(' ')).args(["-n", "2", "sh", "-c", script, PROGRAM]);
    scratch.run_as(mpirun, "sample water-1 --samples 40 --precision fast --out run").finishes();
    for rank in [0, 1] {
        let calls = String::from_utf8(scratch.read(&format!("calls-{rank}"))).unwrap();
        assert!(
            calls.contains("cuLaunchKernel")
                && calls.lines().all(|call| call.ends_with(" on 1") == (rank == 1))
        );
    }
}
