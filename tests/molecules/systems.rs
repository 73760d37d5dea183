//! System files, their energies and their symmetries.

use crate::program::Scratch;
use crate::{assert_fails, example_system, example_text, scratch_with};
use approx::assert_relative_eq;
use boltzjump::internals::import::{self, Overrides};
use boltzjump::internals::io::Journal;
use boltzjump::internals::target::{Molecules, Target, dihedral, energies, forces, hmc};

fn read(scratch: &Scratch, name: &str, text: &str) -> boltzjump::Result<Molecules> {
    scratch.write(name, text);
    import::read(&scratch.path(name), Overrides::default())
}

/// Written by `oracles/openmm_systems.py`.
#[derive(serde::Deserialize)]
struct Case {
    system: String,
    energy: f64,
    positions: Vec<f64>,
    forces: Vec<f64>,
}

#[test]
fn energies_and_forces_match_openmm() {
    let cases: Vec<Case> = serde_json::from_str(include_str!("../data/openmm_systems.json")).unwrap();
    assert_eq!(cases.len(), 12);
    for case in cases {
        let system = example_system(&format!("{}.xml", case.system));
        assert_relative_eq!(energies(&system, &case.positions)[0], case.energy, max_relative = 1e-11);
        assert_relative_eq!(
            forces(&system, &case.positions)[..],
            case.forces[..],
            epsilon = 1e-8,
            max_relative = 1e-11
        );
    }
}

#[test]
fn toml_gives_its_terms_with_any_phase() {
    let text =
        example_text("ethanol.toml").replace("periodicity = 1, phase = 0", "periodicity = 1, phase = 0.7");
    let scratch = Scratch::new();
    let system =
        read(&scratch, "a.toml", &text.replace("sigma = 0.39, epsilon = 0.73", "charge = 0.2")).unwrap();
    let terms = system.force_field.terms();
    // The hydrogen turns about the bond of C and O, which changes no bond and no angle.
    let start = system.start();
    let point = |atom: usize| nalgebra::Vector3::from_column_slice(&start[3 * atom..][..3]);
    let rest = |turn: f64| {
        let rotation = nalgebra::Rotation3::new(turn * (point(2) - point(1)).normalize());
        let hydrogen = point(2) + rotation * (point(3) - point(2));
        let (frame, angle) = ([&start[..9], hydrogen.as_slice()].concat(), std::f64::consts::PI + turn);
        assert_relative_eq!(dihedral(&frame, [0, 1, 2, 3]).sin(), angle.sin(), epsilon = 1e-12);
        for (at, force) in forces(&system, &frame).into_iter().enumerate() {
            let moved = |by: f64| {
                energies(&system, &Vec::from_iter((0..12).map(|k| frame[k] + by * f64::from(k == at))))[0]
            };
            assert_relative_eq!(force, (moved(-1e-6) - moved(1e-6)) / 2e-6, epsilon = 1e-4);
        }
        let torsions = 1.74 * (1.0 + (angle - 0.7).cos()) + 1.56 * (1.0 + (3.0 * angle).cos());
        energies(&system, &frame)[0]
            - torsions
            - 0.5 * 138.935_457_644_381_98 * 0.2 * 0.435 / (hydrogen - point(0)).norm()
    };
    [0.4, 2.0, -1.3].into_iter().for_each(|turn| assert_relative_eq!(rest(turn), rest(0.0), epsilon = 1e-9));
    assert_eq!(terms.exceptions.as_ref().unwrap().len(), 6);
}

#[test]
fn system_files_as_people_save_them_are_read_alike() {
    let scratch = scratch_with("methanol");
    for name in ["ethanol.toml", "methanol.xml"] {
        let (text, clean) = (example_text(name), example_system(name));
        for variant in
            [format!("\u{feff}{}", text.replace('\n', "\r\n")), format!("\n{}", text.replace('\n', "\t\n\n"))]
        {
            assert_eq!(read(&scratch, name, &variant).unwrap(), clean);
        }
    }
    assert_eq!(
        read(&scratch, "ethanol.toml", &example_text("ethanol.toml").replace("\"C\"", "\"c\"")).unwrap(),
        example_system("ethanol.toml")
    );
    let warm = read(&scratch, "methanol.toml", "openmm = 'methanol.xml'\ntemperature = 350").unwrap();
    assert_eq!(warm, Molecules { temperature: 350.0, ..example_system("methanol.xml") });
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let (scratch, xml) = (scratch_with("methanol"), example_text("methanol.xml"));
    let force = |kind: &str| format!("<Forces><Force type=\"{kind}\"><Particles/></Force>");
    for (from, to, words) in [
        (
            "<Constraints/>",
            "<Constraints><Constraint d=\".1\" p1=\"1\" p2=\"2\"/></Constraints>",
            "constraints=None",
        ),
        (
            "<Particle mass=\"12.011\"/>",
            "<Particle mass=\"0\"><TwoParticleAverageSite/></Particle>",
            "virtual sites",
        ),
        ("mass=\"12.011\"", "mass=\"0\"", "fixed in space"),
        ("method=\"0\"", "method=\"4\"", "nonbondedMethod=NoCutoff"),
        ("usesPeriodic=\"0\"", "usesPeriodic=\"1\"", "periodic box"),
        ("<Forces>", &force("CustomNonbondedForce"), "\"CustomNonbondedForce\" is not supported"),
        ("<Forces>", &force("GBSAOBCForce"), "implicitSolvent=None"),
        ("<Forces>", &force("MonteCarloBarostat"), "periodic box"),
        ("<Forces>", &"<a>".repeat(100_000), "nest"),
        ("<Particle mass=\"12.011\"/>", &"<Particle mass=\"1\"/>".repeat(99), "up to 64 atoms"),
        ("System", "ForceField", "XmlSerializer.serialize"),
        ("p2=\"1\"", "p2=\"77\"", "below 6"),
        ("mass=\"15.999\"", "mass=\"1.008\"", "the system's order"),
        ("d=\".1426\"", "d=\"1.426\"", "check the units"),
    ] {
        assert!(xml.contains(from), "{from}");
        assert_fails(read(&scratch, "methanol.xml", &xml.replace(from, to)), &[words]);
    }
    assert_fails(read(&scratch, "other.xml", &xml), &["--structure"]);
    for (from, to, words) in [
        ("scale_14", "#", "three bonds apart"),
        ("1.885", "108", "radians"),
        ("length = 0.153", "length = 1.53", "lengths are in nm"),
        ("\"O\"", "\"Q\"", "no element \"Q\""),
        ("temperature", "Temperature", "unknown field `Temperature`"),
        ("217_000", "2.17D5", "line 12"),
        ("temperature", "wall", "a single molecule has no wall"),
    ] {
        assert_fails(
            read(
                &scratch,
                "a.toml",
                &example_text("ethanol.toml")
                    .replace("sigma = 0.39, epsilon = 0.73", "charge = 0.2")
                    .replace(from, to),
            ),
            &[words],
        );
    }
}

#[test]
fn classes_are_the_energy_s_symmetries() {
    assert_eq!(example_system("methanol.xml").classes().atoms, [0, 1, 2, 3, 3, 3]);
    assert_eq!(example_system("sodium.xml").classes().atoms, [0, 1, 2, 2, 1, 2, 2, 1, 2, 2]);
    let alanine = example_system("alanine.xml");
    let (classes, mut frame) = (alanine.classes(), alanine.start());
    frame.iter_mut().enumerate().for_each(|(at, x)| *x += 0.004 * ((at * at) as f64).sin());
    // An exchange of two atoms keeps the classes if and only if it keeps the energy.
    let mut symmetries = 0;
    for [a, b] in (0..22).flat_map(|a| (0..a).map(move |b| [a, b])) {
        let image = |atom: usize| {
            if atom == a {
                b
            } else if atom == b {
                a
            } else {
                atom
            }
        };
        let swapped = Vec::from_iter((0..66).map(|at| frame[3 * image(at / 3) + at % 3]));
        let keeps =
            (0..22 * 22).all(|at| classes.edges[at] == classes.edges[image(at / 22) * 22 + image(at % 22)]);
        assert_eq!(
            keeps,
            (energies(&alanine, &swapped)[0] - energies(&alanine, &frame)[0]).abs() < 1e-9,
            "{a} {b}"
        );
        symmetries += usize::from(keeps);
    }
    assert_eq!(symmetries, 9);
}

#[test]
fn several_molecules_get_a_wall_and_one_isomer_is_kept() {
    let scratch = scratch_with("sodium");
    let log = scratch.run("mcmc sodium.xml --samples 10 --out a.npy").exits(0).stderr;
    assert!(log.contains("sodium at 300 K: H6 Na1 O3 in 4 molecules, held by a wall 0.388 nm"), "{log}");
    assert_eq!(example_system("sodium.xml").wall.unwrap().atoms, [0, 1, 4, 7]);
    scratch.run("mcmc sodium.xml --wall 0.01 --out b.npy").fails(&["no cluster"]);

    let (methanol, alanine) = (example_system("methanol.xml"), example_system("alanine.xml"));
    assert!(methanol.wall.is_none() && methanol.isomer == Default::default());
    assert_eq!(
        alanine.outline(),
        "C6 H12 N2 O2; 1 stereocentre kept as in the structure; 2 cis or trans bonds kept as in the structure"
    );
    assert_eq!(energies(&alanine, &Vec::from_iter(alanine.start().iter().map(|x| -x))), [f64::INFINITY]);
}

/// Its atoms are elements with positions in ångström.
fn guessed(name: &str, atoms: &str) -> Molecules {
    let lines = Vec::from_iter(atoms.split(", "));
    read(&Scratch::new(), name, &format!("{}\n\n{}\n", lines.len(), lines.join("\n"))).unwrap()
}

#[test]
fn less_plain_isomers_are_kept_too() {
    let ethene = guessed(
        "a.xyz",
        "C1 0 0 0, C2 1.33 0 0, CL1 -0.9 1.5 0, Cl2 2.23 -1.5 0, H1 -0.55 -0.95 0, H2 1.88 0.95 0",
    );
    assert_eq!(ethene.outline(), "C2 Cl2 H2; 1 cis or trans bond kept as in the structure");
    // CHFCl–CHBr–CHFCl: the middle is a centre if the ends are mirror images.
    let middle = "C 0 0.5 0, H 0 1.15 0.9, Br 0 1.6 -1.55, C 1.26 -0.35 0, H 2.15 0.3 0, F 1.26 -1.15 1.1, Cl 1.26 -1.4 -1.45";
    for (side, centres) in [(1.0, 3), (-1.0, 2)] {
        let end = format!(
            "C -1.26 -0.35 0, H -2.15 0.3 0, F -1.26 -1.15 {}, Cl -1.26 -1.4 {}",
            1.1 * side,
            -1.45 * side
        );
        assert_eq!(guessed("a.xyz", &format!("{middle}, {end}")).isomer.centres.len(), centres);
    }
    let scratch = scratch_with("alanine");
    assert_eq!(read(&scratch, "a.toml", &tetrahedron(&["F", "Cl", "Br"])).unwrap().isomer.centres.len(), 1);
    assert!(
        read(&scratch, "a.toml", "openmm = 'alanine.xml'\nfree_bonds = true")
            .unwrap()
            .isomer
            .stiff_bonds
            .is_empty()
    );

    let heavy = example_text("methanol.xml")
        .replace("12.011", "3.035")
        .replace("15.999", "13.007")
        .replace("1.008", "4");
    assert_eq!(
        read(&scratch_with("methanol"), "methanol.xml", &heavy).unwrap(),
        example_system("methanol.xml")
    );
}

/// A soft tetrahedron, whose energy does not depend on its atoms' elements.
fn tetrahedron(elements: &[&str]) -> String {
    let corners =
        ["[1e-1, 1e-1, 1e-1]", "[1e-1, -1e-1, -1e-1]", "[-1e-1, 1e-1, -1e-1]", "[-1e-1, -1e-1, 1e-1]"];
    let mut text = String::from("[[atoms]]\nelement = 'C'\nposition = [0, 0, 0]\n");
    for (atom, (element, corner)) in (1..).zip(elements.iter().zip(corners)) {
        text += &format!("[[atoms]]\nelement = '{element}'\nposition = {corner}\n");
        text += &format!("[[bonds]]\natoms = [0, {atom}]\nlength = 0.17\nstiffness = 2e4\n");
        text.extend((1..atom).map(|other| {
            format!("[[angles]]\natoms = [{other}, 0, {atom}]\nangle = 1.91\nstiffness = 150\n")
        }));
    }
    text
}

#[test]
fn a_chiral_molecule_has_its_own_hand_and_half_the_integral() {
    let scratch = Scratch::new();
    let both = read(&scratch, "both.toml", &tetrahedron(&["H"; 4])).unwrap();
    let one = read(&scratch, "one.toml", &tetrahedron(&["H", "F", "Cl", "Br"])).unwrap();
    let anneal = |system: &Molecules| {
        hmc::anneal((&both, Some(&system.isomer)), 0.01, (600, 1), &Journal::silent()).unwrap().stats.log_z()
    };
    let (whole, half) = (anneal(&both), anneal(&one));
    let expected = whole.value - 2f64.ln();
    assert!((half.value - expected).abs() < 4.0 * half.stderr.hypot(whole.stderr), "{half} against {whole}");

    let network = "[loss]\nkind = 'denoiser'\n[network]\nwidth = 16\nlayers = 3\n[optimiser]\nalgorithm = 'soap'\nlearning_rate = 6e-3";
    scratch.write(
        "recipe.toml",
        format!("system = 'one.toml'\nframes = 5000\nsteps = 1500\nbatch = 64\n{network}"),
    );
    assert!(
        scratch
            .run("mcmc one.toml --samples 100 --anneal 100 --out a.npy")
            .finishes()
            .stdout
            .contains("paths annealed")
    );
    scratch.run("train recipe.toml --out trained --device cpu").exits(0);
    scratch.run("tune trained/model.safetensors --steps 10 --frames 200 --out tuned --device cpu").exits(3);
    scratch.run("sample tuned --samples 2000 --out run --device cpu").exits(3);
    let log_z: boltzjump::Estimate = serde_json::from_value(scratch.summary("run")["log_z"].clone()).unwrap();
    let error = log_z.stderr.hypot(whole.stderr);
    assert!((log_z.value - expected).abs() < 4.0 * error && error < 0.1, "{log_z} against {whole}");
    let hand = |frame: &[f64]| dihedral(frame, [1, 2, 3, 4]) > 0.0;
    let positions = Vec::from_iter(scratch.array::<f32>("run/positions.npy").into_iter().map(f64::from));
    assert!(positions.chunks(one.space().coordinates()).all(|frame| hand(frame) == hand(&one.start())));
    assert!(String::from_utf8(scratch.read("trained/report.html")).unwrap().contains("denoiser: loss"));
}
