//! Every kind of model and unweighted sampler, and `evaluate`, as a user runs them on a CPU.

mod program;

use boltzjump::internals::io::NpyWriter;
use boltzjump::internals::job::Recipe;
use boltzjump::internals::model::{Model, Role};
use program::Scratch;
use std::path::Path;

const KINDS: [&str; 9] = ["denoiser", "ct", "cd", "cm-s", "icm", "ctm", "bctm", "bcm", "bcm-distilled"];
const DISTILLED: [&str; 4] = ["cd", "ctm", "bctm", "bcm-distilled"];

impl Scratch {
    fn save(&self, name: &str, shape: &[usize], values: &[f64]) {
        let mut file = NpyWriter::create(&self.path(name), shape).unwrap();
        file.write(values).unwrap();
        file.finish().unwrap();
    }

    fn positions(&self, folder: &str) -> Vec<f64> {
        self.array::<f32>(&format!("{folder}/positions.npy")).into_iter().map(f64::from).collect()
    }

    fn number(&self, folder: &str, pointer: &str) -> f64 {
        self.summary(folder).pointer(pointer).unwrap().as_f64().unwrap()
    }

    /// Trains into the folder `kind`, from the denoiser if it needs one. `rest` is the rest of the recipe.
    fn train(&self, kind: &str, rest: &str, options: &str) {
        self.write("recipe.toml", format!("loss.kind = '{kind}'\n{rest}"));
        let from = if DISTILLED.contains(&kind) { " --from denoiser/model.safetensors" } else { "" };
        self.run(&format!("train recipe.toml --device cpu --out {kind}{from}{options}")).exits(0);
    }
}

/// Of samples of `gmm-2` on a line: the share in the lighter mode, and that within three deviations of a mode.
fn modes(points: &[f64]) -> [f64; 2] {
    let share =
        |test: fn(f64) -> bool| points.iter().filter(|&&x| test(x)).count() as f64 / points.len() as f64;
    [share(|x| x < -0.5), share(|x| (x + 2.0).abs().min((x - 1.0).abs()) < 1.16)]
}

/// The Wasserstein-1 distance between two equally large sets on a line.
fn distance(a: &[f64], b: &[f64]) -> f64 {
    let [a, b] = [a, b].map(|values| {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted
    });
    a.iter().zip(&b).map(|(a, b)| (a - b).abs()).sum::<f64>() / a.len() as f64
}

#[test]
fn every_kind_of_model_learns_a_users_points_with_an_mlp() {
    let scratch = Scratch::new();
    scratch.run("mcmc gmm-2 --samples 10000 --out true.npy").exits(0);
    // Far from the origin, in a unit of their own, and sorted.
    let true_points = scratch.array::<f64>("true.npy");
    let mut points: Vec<f64> = true_points.iter().map(|x| 500.0 + 10.0 * x).collect();
    points.sort_by(f64::total_cmp);
    scratch.save("points.npy", &[points.len()], &points);
    for kind in KINDS {
        let grid = match kind {
            "denoiser" | "ctm" | "bctm" => "",
            "cm-s" => "loss.intervals = [20, 20]\nloss.huber = 0.5",
            _ => "loss.intervals = [40, 160]\nloss.huber = 0.5",
        };
        scratch.train(
            kind,
            &format!("steps = 3000\nbatch = 256\nnetwork.width = 32\n{grid}"),
            " --data points.npy",
        );
        scratch.run(&format!("generate {kind}/model.safetensors --device cpu --out {kind}-run")).exits(0);
        let found: Vec<f64> =
            scratch.positions(&format!("{kind}-run")).iter().map(|x| (x - 500.0) / 10.0).collect();
        // A Gaussian of the same spread is at a distance of 0.56.
        let limit = if kind == "cm-s" { 0.45 } else { 0.28 };
        assert!(distance(&found, &true_points) < limit, "{kind}: {}", distance(&found, &true_points));
        assert!(scratch.logged(kind, "wasserstein").last().is_some_and(|&x| x < 25.0 * limit), "{kind}");
    }
    // The ICM has learned to leave the data where they are.
    scratch.run("jump icm/model.safetensors points.npy --to 0 --device cpu --out kept.npy").exits(0);
    let moves =
        scratch.array::<f32>("kept.npy").into_iter().zip(&points).map(|(a, b)| (f64::from(a) - b).abs());
    assert!(moves.sum::<f64>() / (points.len() as f64) < 0.1);

    // Minus the mixture's entropy, in the points' unit.
    scratch.run("evaluate denoiser/model.safetensors points.npy --device cpu --out likelihood").exits(0);
    assert!((scratch.number("likelihood", "/log_likelihood/value") + 1.107 + 10f64.ln()).abs() < 0.05);
    scratch
        .run("sample bctm/model.safetensors --device cpu --out run")
        .fails(&["needs an energy", "generate"]);
}

#[test]
fn every_kind_of_model_learns_water_with_an_egnn() {
    let scratch = Scratch::new();
    for kind in KINDS {
        let grid =
            if ["denoiser", "icm", "ctm", "bctm"].contains(&kind) { "" } else { "loss.intervals = [10, 20]" };
        let recipe = format!(
            "system = 'water-1'\nframes = 2000\nsteps = 1200\nbatch = 64\nnetwork = {{ width = 16, layers = 2 }}\n{grid}"
        );
        scratch.train(kind, &recipe, "");
        scratch
            .run(&format!("generate {kind}/model.safetensors --samples 2000 --device cpu --out {kind}-run"))
            .exits(0);
        let bond =
            |frame: &[f64]| (0..3).map(|axis| (frame[axis] - frame[3 + axis]).powi(2)).sum::<f64>().sqrt();
        let error = scratch
            .positions(&format!("{kind}-run"))
            .chunks(9)
            .map(|frame| (bond(frame) - 0.0957).abs())
            .sum::<f64>()
            / 2000.0;
        // Gaussian frames of the same size miss by 0.038 nm.
        assert!(error < 0.022, "{kind}: bonds are off by {error} nm");
        assert_eq!(scratch.logged(kind, "energy_wasserstein").len(), 5);
    }
}

#[test]
fn every_sampler_gives_the_mixture_from_its_analytic_score() {
    let scratch = Scratch::new();
    scratch.run("mcmc gmm-2 --samples 40000 --out true.npy").exits(0);
    let true_points = scratch.array::<f64>("true.npy");
    for (index, (sampler, evaluations)) in [
        ("one-step", 1),
        ("multistep --times 2,0.5", 3),
        ("gamma", 4),
        ("gamma --gamma 0.8 --steps 3", 3),
        ("zigzag --steps 3 --fresh 0.5", 5),
        ("euler --steps 300", 300),
        ("heun", 80),
        ("ddim --eta 1 --steps 500", 500),
        ("ddim --eta 0.5 --steps 300", 300),
    ]
    .into_iter()
    .enumerate()
    {
        let out = &index.to_string();
        scratch
            .run(&format!("generate gmm-2 --samples 40000 --sampler {sampler} --device cpu --out {out}"))
            .exits(0);
        let (found, [light, near]) =
            (distance(&scratch.positions(out), &true_points), modes(&scratch.positions(out)));
        assert!(
            found < 0.03 && (light - 1.0 / 3.0).abs() < 0.01 && near > 0.996,
            "{sampler}: {found}, {light}, {near}"
        );
        assert_eq!(scratch.summary(out)["network_evaluations"], 40_000 * evaluations, "{sampler}");
        assert!(!scratch.path(&format!("{out}/log_weights.npy")).exists());
    }
}

#[test]
fn euler_and_heun_have_their_orders() {
    let scratch = Scratch::new();
    let draw = |sampler: &str, steps: usize| {
        let out = format!("{sampler}-{steps}");
        scratch
            .run(&format!(
                "generate gmm-2 --samples 500 --sampler {sampler} --steps {steps} --device cpu --out {out}"
            ))
            .exits(0);
        scratch.positions(&out)
    };
    let exact = draw("heun", 1000);
    for (sampler, order) in [("euler", 1.0), ("heun", 2.0)] {
        let [coarse, fine] = [40, 80].map(|steps| distance(&draw(sampler, steps), &exact));
        assert!(((coarse / fine).log2() - order).abs() < 0.2, "{sampler}: {coarse}, {fine}");
    }
    assert_eq!(draw("ddim", 7), draw("euler", 7));
}

#[test]
fn a_jump_to_more_noise_gives_the_noisy_marginal_and_can_be_undone() {
    let scratch = Scratch::new();
    scratch.run("mcmc gmm-2-2d --samples 20000 --out true.npy").exits(0);
    scratch.run("jump gmm-2-2d true.npy --to 1.5 --device cpu --out noisy.npy").exits(0);
    scratch.run("jump gmm-2-2d noisy.npy --from 1.5 --to 0 --device cpu --out back.npy").exits(0);
    let variance = scratch.array::<f32>("noisy.npy").iter().map(|x| x * x).sum::<f32>() / 40_000.0;
    assert!((variance - 2.15 - 2.25).abs() < 0.1, "{variance}");
    let errors = scratch.array::<f32>("back.npy").into_iter().zip(scratch.array::<f64>("true.npy"));
    assert!(errors.map(|(a, b)| (f64::from(a) - b).abs()).sum::<f64>() / 40_000.0 < 2e-3);
}

#[test]
fn a_model_that_cannot_do_something_names_those_that_can() {
    let scratch = Scratch::new();
    for kind in ["denoiser", "ct", "ctm"] {
        scratch.train(kind, "system = 'gmm-2'\nframes = 200\nsteps = 2", "");
    }
    scratch.run("mcmc gmm-2 --samples 10 --out true.npy").exits(0);
    for (command, words) in [
        ("sample ct/model.safetensors", &["jacobian", "cm cannot", "denoiser, bcm, bctm or finished"][..]),
        ("sample ct/model.safetensors --method ddpm", &["cm cannot", "denoiser, ctm or bctm"]),
        ("sample ctm/model.safetensors --method bridge", &["denoiser and ctm cannot", "bcm, bctm or bridge"]),
        ("evaluate ct/model.safetensors true.npy", &["likelihood", "cm cannot"]),
        ("generate ct/model.safetensors --sampler gamma", &["gamma", "ctm, bcm or bctm"]),
        ("generate ct/model.safetensors --sampler heun", &["heun", "denoiser"]),
        ("generate ctm/model.safetensors --sampler zigzag", &["zigzag", "bcm or bctm"]),
        ("generate denoiser/model.safetensors --sampler one-step", &["denoiser cannot", "cm, cm-s, icm"]),
        ("generate ctm/model.safetensors --network icm", &["icm", "lacks", "denoiser and ctm"]),
        ("generate gmm-2 --eta 0.5", &["--eta", "ddim"]),
        ("generate gmm-2 --sampler gamma --gamma 1.5", &["--gamma", "0 to 1"]),
        ("generate gmm-2 --times 1,2", &["--times must fall"]),
        ("generate gmm-2 --sampler one-step --steps 3", &["multistep"]),
        ("generate gmm-2 --steps 0", &["1 to 10000 steps"]),
        ("generate gmm-2-300d", &["1 to 256 dimensions"]),
    ] {
        scratch.run(&format!("{command} --device cpu --out run")).fails(words);
        assert!(!scratch.path("run").exists(), "{command}");
    }
    scratch
        .run("jump ctm/model.safetensors true.npy --to 1 --device cpu --out up.npy")
        .fails(&["bcm or bctm"]);
    for (recipe, words) in [
        ("system = 'moons'\nnetwork.kind = 'egnn'\nloss.kind = 'ct'", &["EGNN needs particles"][..]),
        ("system = 'gmm-2'\nloss.kind = 'bridge'", &["--from", "--method bridge"]),
        ("loss.kind = 'ct'", &["no `system`", "--data"]),
        ("system = 'moons'\nloss = { kind = 'ct', intervals = [20, 10] }", &["`intervals`"]),
        ("system = 'moons'\nloss = { kind = 'icm', boundary_weight = -1 }", &["`boundary_weight`"]),
        ("system = 'moons'\ntemperature = 2\nloss.kind = 'ct'", &["no temperature"]),
    ] {
        scratch.write("recipe.toml", format!("steps = 2\n{recipe}"));
        scratch.run("train recipe.toml --device cpu --out run").fails(words);
    }
}

#[test]
fn trained_models_weigh_the_mixture_where_the_thesis_could_not() {
    let scratch = Scratch::new();
    scratch.train("denoiser", "system = 'gmm-2-20d'\nsteps = 12000\nbatch = 256", "");
    scratch.run("tune denoiser/model.safetensors --steps 8 --frames 4000 --device cpu --out tuned").exits(0);
    scratch.run("sample tuned --device cpu --out run").exits(0);
    let number = |pointer| scratch.number("run", pointer);
    let error = number("/observables/squared_norm/value") - 43.0;
    assert!(number("/ess_fraction") >= 0.9 && error.abs() < 4.0 * number("/observables/squared_norm/stderr"));
    assert!(number("/log_z/value").abs() < 4.0 * number("/log_z/stderr"));
}

#[test]
fn an_mlp_on_particles_takes_all_tangents() {
    let scratch = Scratch::new();
    let rest = "system = 'lj-3'\nframes = 20000\nsteps = 6000\nnetwork.kind = 'mlp'";
    scratch.train("denoiser", rest, "");
    scratch.run("tune denoiser/model.safetensors --steps 12 --frames 4000 --device cpu --out tuned").exits(0);
    scratch.run("sample tuned --samples 20000 --device cpu --out run").exits(0);
    // By quadrature over the three distances.
    let error = scratch.number("run", "/log_z/value") - 6.50743;
    assert!(error.abs() < 4.0 * scratch.number("run", "/log_z/stderr") && error.abs() < 0.05, "{error}");
}

#[test]
fn evaluate_returns_the_densities_that_samples_were_drawn_with() {
    let scratch = Scratch::new();
    scratch.run("sample water-1 --samples 2000 --device cpu --out run").exits(0);
    scratch.run("evaluate water-1 run/positions.npy --device cpu --out own").exits(0);
    let (log_weights, energies) =
        (scratch.array::<f64>("run/log_weights.npy"), scratch.array::<f64>("run/energies.npy"));
    let drawn_with: Vec<f64> =
        log_weights.iter().zip(energies).map(|(w, e)| -e / 1.662_892_523_630_648 - w).collect();
    let found = scratch.array::<f64>("own/log_q.npy");
    let agrees = |found: f64, expected: f64| !expected.is_finite() || (found - expected).abs() < 0.03;
    let others: Vec<_> = found.iter().zip(&drawn_with).filter(|&(&a, &b)| !agrees(a, b)).collect();
    // A sample that only the shortcut passed has another inverse. The bias bound allows for two of 2,000.
    assert!(others.len() <= 2, "{others:?}");

    // As another generator's samples, they give the run's own estimates.
    scratch.save("log_q.npy", &[2000], &drawn_with);
    scratch.run("evaluate water-1 run/positions.npy --log-q log_q.npy --device cpu --out other").exits(0);
    for pointer in [
        "/log_z/value",
        "/ess_fraction",
        "/pareto_k",
        "/observables/cos_norm/value",
        "/observables/energy/stderr",
    ] {
        assert!(
            (scratch.number("other", pointer) - scratch.number("run", pointer)).abs() < 1e-4,
            "{pointer}"
        );
    }
    // By quadrature.
    for (name, expected) in [("log_l1_norm", -1.2289), ("cos_norm", 0.659017)] {
        let [value, stderr] =
            ["value", "stderr"].map(|key| scratch.number("run", &format!("/observables/{name}/{key}")));
        assert!((value - expected).abs() < 4.0 * stderr, "{name}: {value}");
    }
    scratch.save("short.npy", &[3], &[0.0; 3]);
    scratch
        .run("evaluate water-1 run/positions.npy --log-q short.npy --device cpu")
        .fails(&["2000 numbers", "found 3"]);
    scratch.save("nan.npy", &[2000], &[f64::NAN; 2000]);
    scratch.run("evaluate water-1 run/positions.npy --log-q nan.npy --device cpu").fails(&["frame 0", "NaN"]);

    // The mean of log π is −E/kT − log Z, and a good model's likelihood is just below it.
    scratch.run("mcmc water-1 --samples 4000 --out true.npy").exits(0);
    scratch.run("evaluate water-1 true.npy --device cpu --out true").exits(0);
    assert!((scratch.number("true", "/log_likelihood/value") - (19.587082 - 1.49979)).abs() < 0.08);
    assert!((0.97..1.01).contains(&scratch.number("true", "/ess_target_fraction")));
    let printed =
        scratch.run("evaluate water-1 true.npy --network bctm --steps 1 --device cpu").exits(3).stdout;
    assert!(printed.contains("NOT CERTIFIED"), "{printed}");
}

#[test]
fn training_without_forces_sees_only_the_frames() {
    let scratch = Scratch::new();
    scratch.run("mcmc dw-4 --samples 200 --temperature 3 --out frames.npy").exits(0);
    let weights = |out: &str, system: &str, options: &str| {
        scratch.write("recipe.toml", format!("{system}\nsteps = 5\nloss.kind = 'denoiser'"));
        scratch
            .run(&format!("train recipe.toml --data frames.npy --device cpu --out {out}{options}"))
            .exits(0);
        Model::load(&scratch.path(&format!("{out}/model.safetensors"))).unwrap().networks[&Role::Denoiser]
            .clone()
    };
    let (alone, system) = (weights("alone", "", ""), "system = 'dw-4'\ntemperature = 3");
    assert!(weights("switch", system, " --no-forces") == alone);
    assert!(weights("key", &format!("{system}\nforces = false"), "") == alone);
    assert!(weights("forces", system, "") != alone);
}

#[test]
fn wasserstein_prints_the_distance_beside_that_of_true_samples() {
    let scratch = Scratch::new();
    scratch.run("mcmc circle --samples 500 --out true.npy").exits(0);
    let moved: Vec<f64> = scratch.array::<f64>("true.npy").iter().map(|x| x + 0.5).collect();
    scratch.save("moved.npy", &[500, 2], &moved);
    let printed = scratch.run("wasserstein circle moved.npy --reference true.npy").exits(0).stdout;
    assert!(printed.contains("W2² = 5.000000e-1") && !printed.contains("true, true"), "{printed}");
    assert!(scratch.run("wasserstein circle moved.npy").exits(0).stdout.contains("true, true"));
    scratch.run("wasserstein circle moved.npy --samples 1e6").fails(&["1 to 10000"]);
    scratch.run("wasserstein gmm-2-3d moved.npy").fails(&["moved.npy", "[N, 3]"]);
}

#[test]
fn a_student_of_the_exact_score_is_not_mistaken_for_it() {
    let scratch = Scratch::new();
    assert!(
        scratch
            .run("sample gmm-2 --samples 100 --device cpu --out exact")
            .exits(0)
            .stdout
            .contains("exact score")
    );
    scratch.write("recipe.toml", "system = 'gmm-2'\nframes = 500\nsteps = 20\nloss.kind = 'bcm-distilled'");
    scratch.run("train recipe.toml --from gmm-2 --device cpu --out student").exits(0);
    for (out, command) in [("a", "sample --steps 2"), ("b", "generate")] {
        scratch.run(&format!("{command} student/model.safetensors --samples 10 --device cpu --out {out}"));
        assert_eq!(scratch.summary(out)["network"], "bcm");
    }
}

#[test]
fn mcmc_does_not_repeat_the_training_frames() {
    let scratch = Scratch::new();
    scratch.train("denoiser", "system = 'gmm-40'\nframes = 500\nsteps = 1", "");
    scratch.run("mcmc gmm-40 --samples 500 --out true.npy").exits(0);
    let size = (scratch.array::<f64>("true.npy").iter().map(|x| x * x).sum::<f64>() / 1000.0).sqrt();
    let length = Model::load(&scratch.path("denoiser/model.safetensors")).unwrap().scaling.length;
    assert!((1e-6..3.0).contains(&(size - length).abs()), "{size}, {length}");
}

#[test]
fn points_that_f32_cannot_hold_are_refused() {
    let scratch = Scratch::new();
    scratch.write("recipe.toml", "steps = 1\nloss.kind = 'ct'");
    for (name, [offset, scale], word) in [
        ("a.npy", [1e9, 1.0], "subtract their mean"),
        ("b.npy", [0.0, 1e40], "spread"),
        ("c.npy", [3.0, 0.0], "spread"),
    ] {
        scratch.save(name, &[200], &(0..200).map(|k| offset + scale * f64::from(k)).collect::<Vec<_>>());
        scratch.run(&format!("train recipe.toml --data {name} --device cpu --out run")).fails(&[word]);
    }
    scratch.run("jump gmm-2 b.npy --to 1 --device cpu --out far.npy").fails(&["b.npy", "unit"]);
}

#[test]
fn the_recipes_are_valid() {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes").read_dir().unwrap();
    let files: Vec<_> = folders.flat_map(|folder| folder.unwrap().path().read_dir().unwrap()).collect();
    assert!(files.len() >= 4);
    files.into_iter().for_each(|file| drop(Recipe::load(&file.unwrap().path()).unwrap()));
}
