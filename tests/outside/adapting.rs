//! `fit --from MODEL --energy`, for a water molecule with longer and softer bonds.

use crate::client::{Client, Fault};
use crate::number;
use crate::program::{Finished, Scratch, signal};
use boltzjump::internals::io::{Journal, XyzFrame};
use boltzjump::internals::target::{BOLTZMANN, Molecules, forces, hmc};
use std::f64::consts::PI;

const LENGTH: f64 = 0.0985;
const STIFFNESS: f64 = 3.5e5;
const FIT: &str = "fit --from water-1 --minutes 0.03 --out model";

fn client() -> Client {
    let water = Client::water(1);
    let mut terms = water.system.force_field.terms().clone();
    terms.bonds.iter_mut().for_each(|bond| (bond.length, bond.stiffness) = (LENGTH, STIFFNESS));
    Client { system: Molecules { force_field: terms.try_into().unwrap(), ..water.system.clone() }, ..water }
}

/// From Gaussian integrals.
fn exact_log_z() -> f64 {
    let thermal_energy = 200.0 * BOLTZMANN;
    let (stretch, bend) = (thermal_energy / STIFFNESS, thermal_energy / 836.8);
    let bond = (2.0 * PI * stretch).sqrt() * (LENGTH * LENGTH + stretch);
    let angle = (2.0 * PI * bend).sqrt() * 1.824_218_134_18_f64.sin() * (-0.5 * bend).exp();
    (8.0 * PI * PI * bond * bond * angle).ln() - 1.5 * 3f64.ln()
}

/// Samples the fitted model, checks log Z, and gives the ESS.
fn sample(scratch: &Scratch, client: &Client, out: &str, status: i32) -> f64 {
    let server = scratch.start(&format!("sample model --samples 3000 --energy ipi:./socket --out {out}"));
    client.start(scratch);
    Finished::of(server).exits(status);
    let summary = scratch.summary(out);
    let miss = number(&summary["log_z"]["value"]) + client.offset / (200.0 * BOLTZMANN) - exact_log_z();
    assert!(miss.abs() < 4.0 * number(&summary["log_z"]["stderr"]), "{miss} in {summary}");
    number(&summary["ess_fraction"])
}

#[test]
fn a_fit_adapts_certifies_and_pays_once_across_restarts() {
    let (scratch, client) = (Scratch::new(), client());
    let command = format!("{FIT} --energy ipi:./socket --calls 90000");
    // In a round, and in the Metropolis runs.
    for (answers, name) in [(3000, "KILL"), (60_000, "TERM")] {
        let server = scratch.start(&command);
        client.failing(answers, Fault::Vanishes).start(&scratch).join().unwrap();
        signal(server.id(), name);
        assert!(Finished::of(server).stderr.contains("of the way"));
    }
    let server = scratch.start(&command);
    let clients = [client.start(&scratch), client.start(&scratch)];
    let text = Finished::of(server).stdout;
    clients.into_iter().for_each(|client| client.join().unwrap());
    assert!((89_000..=90_000).contains(&client.count()) && client.repeats() == 0, "{}", client.count());
    assert_eq!(scratch.run("energy water-1 model.xyz").exits(0).stdout.lines().count(), client.count());
    assert!(!scratch.path("model.checkpoint").exists());

    // Its length depends on the machine's speed, and so a frame or two may be out of reach.
    let certificate = &scratch.model("model").jacobian[0];
    assert!(certificate.frames > 3500 && certificate.bias_bound < 5e-3, "{text}");
    assert!(sample(&scratch, &client, "run", if certificate.certified() { 0 } else { 3 }) > 0.8);
    sample(&scratch, &Client { offset: 3.0, ..client }, "other", 3);
    assert_eq!(scratch.summary("other")["bias_bound"], 1.0);
    scratch.run("sample model").fails(&["is for an outside one", "--energy"]);
}

#[test]
fn a_small_fit_without_forces_adapts_and_is_not_certified() {
    let (scratch, client) = (Scratch::new(), Client { gives_forces: false, ..client() });
    let server = scratch.start(&format!("{FIT} --energy ipi:./socket --calls 5000"));
    client.start(&scratch);
    assert!(Finished::of(server).exits(3).stdout.contains("bias not measured (NOT CERTIFIED)"));
    assert!(sample(&scratch, &client, "run", 3) > 0.4);
}

#[test]
fn a_short_trajectory_adapts_a_model() {
    let (scratch, client) = (Scratch::new(), client());
    let system = &client.system;
    let write = |name: &str, seed: u64, force_unit: f64| {
        let settings = hmc::Settings { samples: 1000, seed };
        let frames = hmc::run(system, &system.start(), settings, &Journal::silent()).unwrap().frames;
        let (forces, mut text) =
            (Vec::from_iter(forces(system, &frames).iter().map(|x| (x * force_unit) as f32)), vec![]);
        for (frame, forces) in frames.chunks(9).zip(forces.chunks(9)) {
            let frame = XyzFrame { positions: frame.into(), forces, ..XyzFrame::default() };
            frame.write(&mut text, &system.elements).unwrap();
        }
        scratch.write(name, String::from_utf8(text).unwrap().replace("boltzjump=sample", ""));
    };
    for (name, seed, force_unit) in
        [("a.xyz", 1, 1.0), ("b.xyz", 2, 1.0), ("wrong.xyz", 1, 0.0194), ("bare.xyz", 1, 0.0)]
    {
        write(name, seed, force_unit);
    }
    scratch.run(&format!("{FIT} --energy none --data wrong.xyz")).fails(&["wrong.xyz", "eV/Å"]);
    scratch.run(&format!("{FIT} --energy none --data a.xyz --held-out bare.xyz")).fails(&["shares frames"]);
    let text = scratch.run(&format!("{FIT} --energy none --data a.xyz --held-out b.xyz")).exits(3).stdout;
    assert!(text.contains("frames out of reach"), "{text}");
    assert!(sample(&scratch, &client, "run", 3) > 0.7);

    std::fs::remove_file(scratch.path("model")).unwrap();
    let (before, server) =
        (client.count(), scratch.start(&format!("{FIT} --energy ipi:./socket --calls 1000 --data bare.xyz")));
    client.start(&scratch);
    assert!(Finished::of(server).exits(3).stderr.contains("frames of the trajectory"));
    assert!(client.count() - before <= 1000 && sample(&scratch, &client, "served", 3) > 0.6);
}
