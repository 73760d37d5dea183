//! The readers and the writers of frames. `bindings/test_formats.py` compares them with ASE's and mdtraj's.

use crate::program::Scratch;
use crate::{assert_fails, example_system, example_text, scratch_with};
use approx::assert_abs_diff_eq;
use boltzjump::internals::Space;
use boltzjump::internals::import::{self, Overrides};
use boltzjump::internals::io::frames::{DcdWriter, Expected, PdbWriter, read_each, write_xtc};
use boltzjump::internals::io::{NpyWriter, XyzFrame, read_energies};
use boltzjump::internals::job::Recipe;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

fn read(scratch: &Scratch, name: &str, contents: impl AsRef<[u8]>) -> boltzjump::Result<Vec<f64>> {
    scratch.write(name, contents);
    let mut all = Vec::new();
    read_each(&scratch.path(name), Expected::default(), |frame| {
        all.extend(&frame.positions);
        Ok(())
    })
    .map(|_| all)
}

/// Two frames of the sodium cluster, and a file of them in each format.
fn samples() -> (Vec<f64>, Vec<(&'static str, Vec<u8>)>) {
    let (system, scratch) = (example_system("sodium.xml"), Scratch::new());
    let frames = [system.start(), system.start().iter().map(|x| 0.3 - 1.1 * x).collect()];
    let [mut xyz, mut pdb, mut dcd, mut xtc] = [const { Vec::new() }; 4];
    let (mut gro, mut binary) = (String::new(), DcdWriter::new(&mut dcd, 2, 10).unwrap());
    for (number, frame) in (0..).zip(&frames) {
        let positions = frame.clone();
        XyzFrame { number, positions, energy: Some(1.0), cell: Some([3.0; 3]), ..XyzFrame::default() }
            .write(&mut xyz, &system.elements)
            .unwrap();
        PdbWriter { labels: &system.labels, neighbours: &[] }.write(&mut pdb, number, frame).unwrap();
        binary.write(frame).and(write_xtc(&mut xtc, number as u32, frame)).unwrap();
        let line = |(x, name): (&[f64], &String)| {
            format!("    1SOL  {name:>5}    1{:10.5}{:10.5}{:10.5}\n", x[0], x[1], x[2])
        };
        gro += &format!(
            "title\n10\n{}  3.0 3.0 3.0\n",
            String::from_iter(frame.chunks(3).zip(&system.elements).map(line))
        );
    }
    let mut npy = NpyWriter::create(&scratch.path("a"), &[2, 10, 3]).unwrap();
    npy.write(&frames.concat()).and_then(|()| npy.finish()).unwrap();
    let files = [
        ("a.xyz", xyz),
        ("a.pdb", pdb),
        ("a.gro", gro.into()),
        ("a.dcd", dcd),
        ("a.xtc", xtc),
        ("a.npy", scratch.read("a")),
    ];
    (frames.concat(), files.into())
}

#[test]
fn each_format_gives_its_frames_however_its_text_was_saved() {
    let ((frames, files), scratch) = (samples(), Scratch::new());
    for (number, (name, bytes)) in files.into_iter().enumerate() {
        let found = read(&scratch, name, &bytes).unwrap();
        assert_abs_diff_eq!(found[..], frames[..], epsilon = if name == "a.pdb" { 5.1e-5 } else { 5.1e-6 });
        if let Some(text) = String::from_utf8(bytes).ok().filter(|_| number < 3) {
            let variants = [
                format!("\u{feff}{}", text.replace('\n', "\r\n")),
                text.replace('\n', "\r"),
                text.to_lowercase(),
                format!("\n{text}\n\n"),
                text.trim_end().into(),
            ];
            for variant in variants {
                assert_eq!(read(&scratch, &name.to_uppercase(), &variant).unwrap(), found, "{variant}");
            }
        }
    }
}

#[test]
fn claims_past_the_limits_are_refused() {
    let ((_, files), scratch) = (samples(), Scratch::new());
    let changed = |file: usize, at: &[usize], word: [u8; 4]| {
        let mut bytes = files[file].1.clone();
        at.iter().for_each(|&at| bytes[at..at + 4].copy_from_slice(&word));
        bytes
    };
    let huge = [0x7f; 4];
    for (name, bytes, words) in [
        ("a.xyz", b"99999999999\n".to_vec(), "1 to 1000000 atoms"),
        ("a.gro", b"\n99999999999\n".to_vec(), "1 to 1000000 atoms"),
        ("a.xyz", vec![b' '; 3 << 20], "longer than"),
        ("a.dcd", changed(3, &[92], huge), "up to 65536"),
        ("a.dcd", changed(3, &[188], huge), "1 to 1000000 atoms"),
        ("a.dcd", files[3].1[..400].into(), "ends within frame 1"),
        ("a.xtc", changed(4, &[4, 52], huge), "1 to 1000000 atoms"),
        ("a.xtc", changed(4, &[88], huge), "damaged"),
        ("a.npy", [&b"\x93NUMPY\x02\x00"[..], &huge].concat(), "longer than 4096"),
    ] {
        assert_fails(read(&scratch, name, bytes), &[words]);
    }
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Xoshiro256PlusPlus) {
    const WORDS: [&[u8]; 12] = [
        b"\n",
        b" ",
        b"-",
        b"\"",
        b"nan",
        b"1e999",
        b"99999999999",
        b"0",
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\x80\0\0\0",
        b"\xc3\xa9",
    ];
    for _ in 0..random.random_range(1..4) {
        if bytes.is_empty() {
            return;
        }
        let (at, word) = (random.random_range(0..bytes.len()), WORDS[random.random_range(0..WORDS.len())]);
        let until = |length: usize| at..bytes.len().min(at + length);
        let (span, over) = (until(random.random_range(1..40)), until(word.len()));
        match random.random_range(0..7) {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << random.random_range(0..8),
            2 => bytes[at] = random.random(),
            3 => drop(bytes.drain(span)),
            4 => drop(bytes.splice(at..at, bytes[span].to_vec())),
            5 => drop(bytes.splice(at..at, word.iter().copied())),
            _ => drop(bytes.splice(over, word.iter().copied())),
        }
    }
}

/// `BOLTZJUMP_FUZZ_ROUNDS` makes it longer, and `BOLTZJUMP_FUZZ_FILES` names a folder of further files to start from.
#[test]
fn truncated_and_mutated_files_give_errors_or_finite_frames() {
    let (scratch, mut random) = (scratch_with("methanol"), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut files = Vec::from_iter(samples().1.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)));
    files.extend(["methanol.xml", "ethanol.toml"].map(|name| (name.into(), example_text(name).into())));
    files.push(("a.csv".into(), b"frame;energy (eV);time\n0;-1,5;3\n1;nan;4\n# done\n2;1D2;5\n".into()));
    files.push(("recipe.toml".into(), include_bytes!("../../models/water-3/denoiser.toml").into()));
    for entry in std::env::var_os("BOLTZJUMP_FUZZ_FILES")
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap())
    {
        let path = entry.unwrap().path();
        files.push((path.file_name().unwrap().to_str().unwrap().into(), std::fs::read(&path).unwrap()));
    }
    let rounds = std::env::var("BOLTZJUMP_FUZZ_ROUNDS").map_or(600, |rounds| rounds.parse().unwrap());
    for (name, original) in files {
        let (path, mut refused) = (scratch.path(&name), 0);
        for _ in 0..rounds {
            let mut bytes = original.clone();
            mutate(&mut bytes, &mut random);
            let frames = read(&scratch, &name, bytes);
            assert!(frames.iter().flatten().all(|x| x.is_finite()));
            let outcomes = [
                frames.is_ok(),
                import::read(&path, Overrides::default()).is_ok_and(|system| system.classes().atom_count > 0),
                read_energies(&path, "eV".parse().unwrap(), Space { atoms: 10, dim: 3 }, &[]).is_ok(),
                name == "recipe.toml" && Recipe::load(&path).is_ok(),
            ];
            refused += usize::from(!outcomes.contains(&true));
        }
        assert!(refused > 0, "no damage to {name} was noticed");
    }
}
