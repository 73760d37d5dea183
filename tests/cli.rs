//! The commands, as a user runs them on a CPU.

mod program;

use approx::assert_relative_eq;
use boltzjump::internals::job::{self, Recipe};
use boltzjump::internals::model::{Model, Role};
use program::{Scratch, recipe};
use std::path::Path;

const DENOISER: &str = "loss.kind = \"denoiser\"\nnetwork = { width = 16, layers = 2 }";

fn shipped(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("models").join(name).join("model.safetensors"))
        .unwrap()
}

#[test]
fn a_run_folder_holds_arrays_that_give_its_summary() {
    let scratch = Scratch::new();
    let printed = scratch.run("sample water-3 --samples 300 --device cpu").exits(0).stdout;
    assert!(
        ["log Z", "energy", "±", "ESS", "samples/s", "certified"].iter().all(|word| printed.contains(word)),
        "{printed}"
    );
    let summary = scratch.summary("runs/water-3-1");
    let weights: Vec<f64> =
        scratch.array::<f64>("runs/water-3-1/log_weights.npy").iter().map(|x| x.exp()).collect();
    let energies = scratch.array::<f64>("runs/water-3-1/energies.npy");
    let total: f64 = weights.iter().sum();
    let mean_energy = weights.iter().zip(&energies).map(|(w, e)| w * e).sum::<f64>() / total;
    let ess = total * total / weights.iter().map(|w| w * w).sum::<f64>() / 300.0;
    for (found, expected) in [
        ("/log_z/value", (total / 300.0).ln()),
        ("/observables/energy/value", mean_energy),
        ("/ess_fraction", ess),
        ("/energy_calls", 300.0),
    ] {
        assert_relative_eq!(
            summary.pointer(found).unwrap().as_f64().unwrap(),
            expected,
            max_relative = 1e-10
        );
    }
    assert_eq!(
        (summary["format_version"].as_u64(), summary["method"].as_str(), summary["device"].as_str()),
        (Some(1), Some("jacobian"), Some("cpu"))
    );
    assert_eq!(scratch.array::<f32>("runs/water-3-1/positions.npy").len(), 300 * 27);

    let printed = scratch.run("energy water-3 runs/water-3-1/positions.npy").exits(0).stdout;
    assert_eq!(printed.lines().map(|line| line.parse().unwrap()).collect::<Vec<f64>>(), energies);
    scratch.run("sample water-3 --samples 2 --device cpu").exits(4);
    assert_eq!(scratch.summary("runs/water-3-2")["samples"], 2);
}

#[test]
fn samples_depend_on_the_seed_alone() {
    for sampler in [
        "water-1 --samples 9001",
        "water-3 --samples 151",
        "water-1 --samples 999 --method bridge",
        "water-1 --samples 999 --method ddpm --steps 20",
    ] {
        let scratch = Scratch::new();
        for (out, options) in [("one", "--threads 1"), ("three", "--threads 3"), ("other", "--seed 1")] {
            scratch.run(&format!("sample {sampler} --device cpu --out {out} {options}")).finishes();
        }
        assert!(scratch.arrays("one") == scratch.arrays("three"), "{sampler}");
        assert_eq!(scratch.summary("one")["log_z"], scratch.summary("three")["log_z"]);
        assert!(scratch.arrays("one") != scratch.arrays("other"), "{sampler}");
    }
}

#[test]
fn training_gives_the_same_weights_on_any_number_of_threads() {
    let scratch = Scratch::new();
    for (role, loss) in [
        (Role::Denoiser, "kind = \"denoiser\""),
        (Role::Bctm, "kind = \"bctm\""),
        (Role::Finished, "kind = \"finished\", jumps = 3"),
        (Role::Bridge, "kind = \"bridge\""),
    ] {
        scratch.write("recipe.toml", recipe(5, 150, &format!("loss = {{ {loss} }}")));
        let [one, three] = [1, 3].map(|threads| {
            scratch
                .run(&format!(
                    "train recipe.toml --from water-1 --device cpu --threads {threads} --out {role}-{threads}"
                ))
                .exits(0);
            Model::load(&scratch.path(&format!("{role}-{threads}/model.safetensors"))).unwrap()
        });
        assert!(one.networks == three.networks, "{role}");
        assert!(
            one.networks[&role] != job::open_model("water-1".as_ref()).unwrap().networks[&role],
            "{role} did not change"
        );
        assert!(
            one.jacobian.iter().all(|certificate| certificate.route.network != role),
            "an outdated certificate was kept"
        );
    }
}

#[test]
fn fit_makes_a_good_model_of_water_from_nothing() {
    let scratch = Scratch::new();
    scratch.run("fit water-1 --device cpu").exits(0);
    assert!(!scratch.path("water-1.safetensors.checkpoint").exists());
    scratch.run("sample water-1.safetensors --samples 1e5 --device cpu --out run").exits(0);
    let summary = scratch.summary("run");
    let number = |pointer| summary.pointer(pointer).unwrap().as_f64().unwrap();
    assert!(number("/ess_fraction") >= 0.9 && number("/steps") <= 4.0, "{summary}");
    // Four standard errors from the value by quadrature.
    assert!(
        (number("/log_z/value") + 19.587082).abs() < 4.0 * number("/log_z/stderr") + number("/bias_bound"),
        "{summary}"
    );
}

#[test]
fn a_model_that_misses_probability_is_not_certified() {
    let scratch = Scratch::new();
    let printed = scratch
        .run("tune water-1 --steps 1 --frames 500 --device cpu --out weak.safetensors")
        .exits(3)
        .stdout;
    assert!(printed.contains("NOT CERTIFIED"), "{printed}");
    let printed =
        scratch.run("sample weak.safetensors --steps 1 --samples 100 --device cpu --out run").exits(3).stdout;
    assert!(printed.contains("NOT CERTIFIED"), "{printed}");
    assert_eq!(scratch.summary("run")["certified"], false);
    // The default is still the setting that was certified.
    scratch.run("sample weak.safetensors --samples 100 --device cpu --out default").exits(0);
}

#[test]
fn an_untuned_step_count_is_certified_first() {
    let scratch = Scratch::new();
    let log = scratch.run("sample water-1 --steps 7 --samples 100 --device cpu --out run").exits(0).stderr;
    assert!(log.contains("certifying 7") && log.contains("boltzjump tune"), "{log}");
    assert_eq!(scratch.summary("run")["steps"], 7);
}

#[test]
fn mcmc_writes_frames_that_train_takes() {
    let scratch = Scratch::new();
    let printed =
        scratch.run("mcmc water-1 --samples 2000 --temperature 300 --out frames.npy").exits(0).stdout;
    assert!(printed.contains("R-hat") && printed.contains("ESS"), "{printed}");
    scratch.write("recipe.toml", recipe(300, 64, &format!("temperature = 300\n{DENOISER}")));
    scratch.run("train recipe.toml --data frames.npy --device cpu --out run").exits(0);
    let losses = scratch.logged("run", "loss");
    assert!(losses[3] < 0.9 * losses[0], "{losses:?}");
    scratch.write("nanometres.xyz", "3\n\nO 0 0 0\nH 0 0.076 0.059\nH 0 -0.076 0.059\n".repeat(100));
    scratch
        .run("train recipe.toml --data nanometres.xyz --device cpu --out other")
        .fails(&["frame 0", "unit"]);
    scratch.run("train recipe.toml --from water-1 --device cpu --out other").fails(&["200 K", "300 K"]);
    scratch
        .run("sample run/model.safetensors --method bridge --device cpu --out other")
        .fails(&["denoiser cannot", "bcm, bctm or bridge"]);
}

#[test]
fn a_damaged_model_is_refused() {
    let (scratch, good) = (Scratch::new(), shipped("water-1"));
    let changed = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let bond = good.windows(7).position(|text| text == b"0.09572").unwrap() + 5;
    for bytes in [
        Vec::new(),
        b"hello".to_vec(),
        good[..good.len() - 1].to_vec(),
        changed(3),
        changed(bond),
        changed(good.len() - 999),
    ] {
        scratch.write("bad.safetensors", bytes);
        scratch.run("sample bad.safetensors --device cpu --out run").fails(&["bad.safetensors", "damaged"]);
        assert!(!scratch.path("run").exists());
    }
    let version = good.windows(17).position(|text| text == br#"format_version\":"#).unwrap() + 17;
    scratch.write("new.safetensors", [&good[..version], b"7", &good[version + 1..]].concat());
    scratch.run("sample new.safetensors --device cpu").fails(&["format version 7", "newer"]);
    scratch.run("sample water-5 --device cpu").fails(&["water-5", "water-1, water-2", "fit"]);
}

#[test]
fn a_model_file_keeps_everything() {
    let (model, mut bytes) = (Model::from_bytes(&shipped("water-3")).unwrap(), Vec::new());
    model.write(&mut bytes).unwrap();
    assert!(Model::from_bytes(&bytes).unwrap() == model);
}

#[test]
fn the_shipped_models_were_made_by_the_recipes_beside_them() {
    for name in ["water-1", "water-2", "water-3", "water-6", "dw-4", "lj-13"] {
        let model = job::open_model(name.as_ref()).unwrap();
        assert!(model.system.name() == name && model.certificate(None).unwrap().certified());
        let history = model.history;
        assert!(history.len() > 3);
        for (stage, role) in history.iter().filter_map(|stage| Some((stage, stage.network?))) {
            let recipe = Recipe::load(
                &Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("models/{name}/{role}.toml")),
            )
            .unwrap();
            assert_eq!(serde_json::from_value::<Recipe>(stage.settings["recipe"].clone()).unwrap(), recipe);
            assert_eq!(stage.settings["steps_done"], recipe.steps);
        }
    }
}

#[test]
fn a_faulty_recipe_is_refused_by_name() {
    let scratch = Scratch::new();
    for (rest, words) in [
        (format!("sed = 1\n{DENOISER}"), &["`sed`", "`seed`", "line 5"][..]),
        (format!("{DENOISER}\noptimiser.learning_rat = 0.1"), &["`learning_rat`", "`learning_rate`"]),
        ("loss = { kind = \"denoiser\", jumps = 3 }".into(), &["`jumps`"]),
        ("loss = { kind = \"finished\", jump = 3 }".into(), &["`jump`", "`jumps`"]),
        ("loss.kind = \"denoising\"".into(), &["`denoising`", "`denoiser`"]),
        (DENOISER.replace("16", "50"), &["`width` is 50", "multiple of 16"]),
        (format!("{DENOISER}\noptimiser.ema = nan"), &["`ema`"]),
    ] {
        scratch.write("recipe.toml", recipe(5, 8, &rest));
        scratch.run("train recipe.toml --device cpu --out run").fails(&[&["recipe.toml"], words].concat());
    }
    scratch.write("recipe.toml", recipe(5, 8, "loss.kind = \"bctm\""));
    scratch.run("train recipe.toml --device cpu --out run").fails(&["denoiser", "--from"]);
    assert!(!scratch.path("run").exists());
}

#[test]
fn a_diverging_run_stops_and_keeps_what_was_good() {
    let scratch = Scratch::new();
    for rate in ["3.0", "1e30"] {
        scratch
            .write("recipe.toml", recipe(1000, 16, &format!("{DENOISER}\noptimiser.learning_rate = {rate}")));
        scratch
            .run(&format!("train recipe.toml --device cpu --out {rate}"))
            .fails(&["diverged", "learning_rate"]);
        assert!(!scratch.path(&format!("{rate}/model.safetensors")).exists());
    }
    assert!(scratch.logged("3.0", "loss")[0].is_finite());
    let checkpoint = Model::load(&scratch.path("3.0/checkpoint.safetensors")).unwrap();
    assert!(checkpoint.networks[&Role::Denoiser].parameters.iter().all(|x| x.is_finite()));
}

#[test]
fn a_trained_network_can_train_on() {
    let scratch = Scratch::new();
    let rest = "loss = { kind = \"finished\", jumps = 2, knee = 2 }\noptimiser.learning_rate = 0.01";
    scratch.write("recipe.toml", recipe(300, 32, rest));
    scratch.run("train recipe.toml --from water-1 --device cpu --out run").exits(0);
    let losses = scratch.logged("run", "loss");
    assert!(losses[1] > 100.0 * losses[0] && losses[3] < losses[1], "{losses:?}");
}

#[test]
fn nothing_is_overwritten() {
    let scratch = Scratch::new();
    scratch.run("sample water-1 --samples 10 --device cpu --out run").exits(4);
    let before = (scratch.arrays("run"), scratch.summary("run"));
    scratch.write("recipe.toml", recipe(5, 8, DENOISER));
    for command in ["sample water-1 --seed 1", "train recipe.toml"] {
        scratch.run(&format!("{command} --device cpu --out run")).fails(&["run", "another run", "--out"]);
    }
    for command in ["fit water-1 --device cpu", "tune water-1 --device cpu", "mcmc water-1"] {
        scratch
            .run(&format!("{command} --out run/positions.npy"))
            .fails(&["positions.npy", "already exists"]);
    }
    scratch.run("sample water-1 --seed 1 --device cpu --out run/new/..").fails(&["another run"]);
    scratch.write("water-1.safetensors.checkpoint", "mine");
    scratch.run("fit water-1 --device cpu").fails(&["water-1.safetensors.checkpoint"]);
    scratch.run("mcmc gmm-2 --out run/energies.npy").fails(&["already exists"]);
    assert!(before == (scratch.arrays("run"), scratch.summary("run")));
}

#[test]
fn impossible_requests_are_refused() {
    let scratch = Scratch::new();
    for (command, word) in [
        ("sample water-1 --samples 0", "samples"),
        ("sample water-1 --samples 1e14", "samples"),
        ("sample water-1 --steps 0", "steps"),
        ("sample water-1 --method ddpm --steps 1000000", "steps"),
        ("tune water-1 --method ddpm --search grid --out new", "--method bridge"),
        ("fit water-1 --minutes 0", "minutes"),
        ("fit water-99", "water-99"),
    ] {
        scratch.run(&format!("{command} --device cpu")).fails(&[word]);
    }
    scratch.run("sample water-1 --device cuda:999").fails(&["GPU"]);
}
