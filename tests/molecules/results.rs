//! Observables, states, exports and reports.

use crate::program::Scratch;
use boltzjump::internals::job::read_frames;
use boltzjump::internals::target::{BOLTZMANN, System};
use serde_json::Value;

fn page(scratch: &Scratch, folder: &str) -> String {
    String::from_utf8(scratch.read(&format!("{folder}/report.html"))).unwrap()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    let [value, stderr] = ["value", "stderr"].map(|key| found[key].as_f64().unwrap());
    assert!((value - expected).abs() < 4.0 * stderr, "expected {expected}, found {found}");
}

#[test]
fn observables_and_states_match_their_integrals() {
    let scratch = Scratch::new();
    let options =
        "--observe bond=0,1 --observe bend=1,0,2 --state wide:bend=107..180 --state never:bond=1..2";
    let text = scratch.run(&format!("sample water-1 --samples 2e4 --out run {options}")).exits(0).stdout;
    assert!(text.contains("free energy") && text.contains("too few samples"), "{text}");
    let (summary, thermal_energy) = (scratch.summary("run"), 200.0 * BOLTZMANN);
    let density =
        |angle: f64| angle.sin() * (-418.4 * (angle - 1.824_218_134_18).powi(2) / thermal_energy).exp();
    let integral = |of: &dyn Fn(f64) -> f64| {
        (0..18_000)
            .map(|k| (f64::from(k) + 0.5) / 100.0)
            .map(|x| of(x) * density(x.to_radians()))
            .sum::<f64>()
    };
    let wide = integral(&|angle| f64::from(angle > 107.0)) / integral(&|_| 1.0);
    assert_near(&summary["measures"]["bond"], 0.09572 + 2.0 * thermal_energy / 462_750.4 / 0.09572);
    assert_near(&summary["measures"]["bend"], integral(&|angle| angle) / integral(&|_| 1.0));
    assert_near(&summary["states"]["wide"]["population"], wide);
    assert_near(&summary["states"]["wide"]["free_energy"], -thermal_energy * wide.ln());
    assert!(summary["states"]["never"]["free_energy"]["value"].is_null());

    // The mirror image of a frame is as likely, and has the opposite dihedral.
    scratch.run("sample water-2 --samples 600 --out dimer").exits(0);
    let options = "--observe twist=1,0,3,4 --state left:twist=0..180 --state far:twist=90..-90 --state same:twist=90..270";
    scratch.run(&format!("report dimer {options}")).exits(0);
    let states = &scratch.summary("dimer")["states"];
    assert_near(&states["left"]["population"], 0.5);
    assert_eq!(states["far"]["population"], states["same"]["population"]);

    assert!(
        scratch.run("report dimer").exits(0).stdout.contains("same")
            && scratch.summary("dimer")["states"] == *states
    );

    for (options, words) in [
        ("--observe a=0,3", "no atom 3"),
        ("--observe a=0,0", "different atoms"),
        ("--observe a=CA,1", "0 atoms are named \"CA\""),
        ("--observe a=0,1 --observe a=0,2", "two observables"),
        ("--state s:a=0..1", "no --observe defines \"a\""),
        ("--observe a=0,1 --state s:a=1..0", "is empty"),
    ] {
        scratch.run(&format!("sample water-1 --out new {options}")).fails(&[words]);
    }
    assert!(!scratch.path("new").exists());
}

#[test]
fn every_run_has_a_report_in_which_names_stay_text() {
    let scratch = Scratch::new();
    scratch.run("sample water-1 --samples 500 --out run --observe <script>\"=0,1").exits(0);
    let text = page(&scratch, "run");
    for words in [
        "Certified",
        "O–H bonds, nm",
        "class=\"reference\"",
        "Typical structures",
        "ESS in %",
        "&lt;script&gt;",
    ] {
        assert!(text.contains(words), "{words}");
    }
    assert!(["<script", "NaN", "http", "src="].iter().all(|word| !text.contains(word)), "{text}");
    for (command, status, words) in [
        ("sample water-1 --samples 2", 4, "No estimate"),
        ("sample water-1 --samples 200 --no-positions", 0, "Energy, kJ/mol"),
        ("sample gmm-2-2d --method ddpm --samples 2000", 0, "Coordinate 1"),
        ("generate dw-4 --samples 50", 0, "Unweighted"),
    ] {
        let folder = words.replace([' ', '/'], "");
        scratch.run(&format!("{command} --out {folder}")).exits(status);
        assert!(page(&scratch, &folder).contains(words), "{command}");
    }
    scratch.run("mcmc water-1 --samples 300 --out frames.npy").exits(0);
    scratch.run("report run --reference frames.npy").exits(0);
    let curves = |text: &str| text.matches("polyline class=\"reference\"").count();
    assert_eq!(curves(&page(&scratch, "run")), curves(&text) + 1);
    scratch.write("run/report.html", "my notes");
    scratch.run("report run").fails(&["no report of boltzjump"]);
    assert_eq!(scratch.read("run/report.html"), b"my notes");
}

#[test]
fn exports_carry_the_weights_or_follow_them() {
    let (scratch, system) = (Scratch::new(), System::builtin("water-1").unwrap());
    // The model's own samples are too wide for this temperature.
    scratch.run("sample water-1 --samples 4000 --temperature 150 --out run").exits(0);
    let mean = scratch.summary("run")["observables"]["energy"]["value"].as_f64().unwrap();
    let energies = |name: &str| {
        boltzjump::internals::target::energies(
            system.target().unwrap(),
            &read_frames(&system, &scratch.path(name)).unwrap(),
        )
    };

    scratch.run("export run --out all.xyz").exits(0);
    let text = String::from_utf8(scratch.read("all.xyz")).unwrap();
    let values = |key: &'static str| {
        text.split_whitespace().filter_map(move |word| word.strip_prefix(key)?.parse::<f64>().ok())
    };
    let weighted: f64 = values("weight=")
        .zip(values("energy="))
        .map(|(weight, energy)| weight * energy * 96.485_332_123_31)
        .sum();
    assert!((weighted - mean).abs() < 1e-9 && values("weight=").count() == energies("all.xyz").len());

    for name in ["a.pdb", "a.dcd", "a.xtc", "a.xyz"] {
        scratch.run(&format!("export run --samples 8000 --out {name}")).exits(0);
        let found = energies(name);
        assert!(found.len() == 8000 && (found.iter().sum::<f64>() / 8000.0 - mean).abs() < 0.06, "{name}");
        scratch.run(&format!("export run --out {name}")).fails(&["already exists"]);
    }
    assert_eq!(energies("a.dcd.pdb").len(), 1);
    scratch.run("export run --out a.gro").fails(&[".xtc"]);
    scratch.run("export nowhere --out b.xyz").fails(&["expected the folder of a run"]);
}
