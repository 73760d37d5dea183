//! Training frames against their system.

use crate::program::Scratch;
use crate::{assert_fails, example_system, scratch_with};
use approx::assert_abs_diff_eq;
use boltzjump::internals::io::{Journal, XyzFrame};
use boltzjump::internals::job::{draw_frames, read_checked, read_frames, read_kept};
use boltzjump::internals::target::{Molecules, System};

fn frames(system: &System, count: usize) -> Vec<f64> {
    draw_frames(system, count, 1, &Journal::silent()).unwrap().frames
}

/// As another program's trajectory.
fn write(scratch: &Scratch, name: &str, system: &Molecules, frames: &[f64], cell: Option<[f64; 3]>) {
    let mut text = Vec::new();
    for frame in frames.chunks(3 * system.elements.len()) {
        XyzFrame { positions: frame.into(), cell, ..XyzFrame::default() }
            .write(&mut text, &system.elements)
            .unwrap();
    }
    scratch.write(name, String::from_utf8(text).unwrap().replace(" boltzjump=sample pbc=\"F F F\"", ""));
}

#[test]
fn a_cluster_that_a_box_splits_is_made_whole() {
    let (scratch, molecules) = (Scratch::new(), example_system("sodium.xml"));
    let system = System::Molecules(molecules.clone());
    let (whole, cell) = (frames(&system, 200), [1.5, 2.0, 1.7]);
    let split = Vec::from_iter(whole.iter().zip(cell.iter().cycle()).map(|(x, &edge)| x.rem_euclid(edge)));
    write(&scratch, "split.xyz", &molecules, &split, Some(cell));
    assert_abs_diff_eq!(
        read_checked(&system, &scratch.path("split.xyz"), 1000).unwrap().frames[..],
        whole[..],
        epsilon = 1e-8
    );
    write(&scratch, "split.xyz", &molecules, &split, None);
    assert_fails(read_checked(&system, &scratch.path("split.xyz"), 1000), &["comes with that box"]);
}

#[test]
fn evenly_spaced_frames_are_kept() {
    let (scratch, molecules) = (Scratch::new(), example_system("methanol.xml"));
    write(&scratch, "a.xyz", &molecules, &Vec::from_iter((0..18 * 1000).map(|at| f64::from(at / 18))), None);
    let system = System::Molecules(molecules);
    assert_eq!(read_frames(&system, &scratch.path("a.xyz")).unwrap().len(), 18 * 1000);
    for (most, spacing) in [(1000, 1), (999, 2), (125, 8), (101, 16)] {
        let kept = read_kept(&system, &scratch.path("a.xyz"), most).unwrap().frames;
        assert!(kept.iter().step_by(18).copied().eq((0..1000).step_by(spacing).map(f64::from)), "{most}");
    }
}

#[test]
fn a_mismatch_is_named_before_training() {
    let (scratch, molecules) = (scratch_with("methanol"), example_system("methanol.xml"));
    let at = |temperature| frames(&System::Molecules(Molecules { temperature, ..molecules.clone() }), 1000);
    let good = at(300.0);
    let changed = |change: &dyn Fn(&[f64], usize) -> f64| {
        Vec::from_iter(good.chunks(18).flat_map(|frame| (0..18).map(move |at| change(frame, at))))
    };
    // The hydroxyl's hydrogen and one of the methyl's.
    let swapped = changed(&|frame, at| frame[[0, 1, 3, 2, 4, 5][at / 3] * 3 + at % 3]);
    let rigid = changed(&|frame, at| {
        let length = (3..6).map(|k| (frame[k + 3] - frame[k]).powi(2)).sum::<f64>().sqrt();
        if at / 3 == 2 { frame[at - 3] + (frame[at] - frame[at - 3]) * 0.0974 / length } else { frame[at] }
    });
    for (frames, words) in [
        (changed(&|frame, at| 10.0 * frame[at]), "check the unit"),
        (swapped, "check the order of the atoms (C O H H H H)"),
        (rigid, "atoms 1 and 2 hardly vibrates"),
        (at(200.0), "and the system is at 300 K"),
        (at(420.0), "check --temperature"),
        (good[..18 * 50].into(), "at least 100 frames"),
    ] {
        write(&scratch, "data.xyz", &molecules, &frames, None);
        scratch.run("fit methanol.xml --data data.xyz").fails(&["data.xyz", words]);
    }
    scratch.run("fit water-2 --data data.xyz").fails(&["expected element O"]);
    scratch.run("fit water-1 --data data.xyz").fails(&["3 atoms, found one of 6"]);
    assert!(!scratch.path("methanol.safetensors.checkpoint").exists());

    let alanine = example_system("alanine.xml");
    let mirrored = (0..66 * 100).map(|at| 0.003 * ((at * at) as f64).sin() - alanine.start()[at % 66]);
    write(&scratch, "d.xyz", &alanine, &Vec::from_iter(mirrored), None);
    assert_fails(
        read_checked(&System::Molecules(alanine), &scratch.path("d.xyz"), 1000),
        &["another stereoisomer"],
    );
}

#[test]
fn a_trajectory_alone_makes_a_model_unless_it_is_of_a_bulk() {
    let (scratch, molecules) = (Scratch::new(), example_system("methanol.xml"));
    let frames = frames(&System::Molecules(molecules.clone()), 300);
    write(&scratch, "md.xyz", &molecules, &frames, Some([2.0; 3]));
    scratch.run("fit md.xyz").fails(&["frames have no energy"]);
    scratch.run("fit md.xyz --energy none --minutes 0.01 --device cpu").exits(3);
    let model = scratch.model("md.safetensors");
    assert!(model.system.is_outside() && model.system.classes().atoms == [0, 1, 2, 3, 3, 3]);
    scratch.run("sample md.safetensors --energy none --samples 20 --device cpu").exits(0);
    assert!(scratch.run("inspect md.xyz").exits(0).stdout.contains("C1 H4 O1"));

    write(&scratch, "crystal.xyz", &molecules, &frames, Some([0.5; 3]));
    scratch.run("fit crystal.xyz --energy none").fails(&["periodic system"]);
    scratch.write("bulk.xyz", format!("65\n\n{}", "Ar 0 0 0\n".repeat(65)));
    scratch.run("fit bulk.xyz").fails(&["bulk systems"]);
    scratch.run("fit water-1 --data bulk.xyz").fails(&["bulk system"]);
}
