//! Writing files safely, and reading frames.

use boltzjump::Result;
use boltzjump::internals::Space;
use boltzjump::internals::io::frames::{Expected, Frame, read_each};
use boltzjump::internals::io::{self, NpyWriter};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::tempdir;

const SPACE: Space = Space { atoms: 3, dim: 3 };
const WATER: &str = "3\nwater\nO 0.0 0.0 1.25\nH 0.0 7.5 -5.0\nH 0.0 -7.5 -5.0\n";
const WATER_NM: [f64; 9] = [0.0, 0.0, 0.125, 0.0, 0.75, -0.5, 0.0, -0.75, -0.5];

/// Written by `oracles/numpy_frames.py`.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/npy/{name}.npy"))
}

fn quarters(count: u8) -> Vec<f64> {
    (0..count).map(|index| f64::from(index) / 4.0).collect()
}

fn read_frames(path: &Path, space: Space, elements: &[String]) -> Result<Vec<f64>> {
    let (expected, mut all) = (Expected { space: Some(space), elements: elements.into() }, Vec::new());
    let take = |frame: &mut Frame| {
        all.extend(&frame.positions);
        Ok(())
    };
    read_each(path, expected, take).map(|_| all)
}

fn read(name: &str, contents: impl AsRef<[u8]>) -> Result<Vec<f64>> {
    let folder = tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, contents).unwrap();
    read_frames(&path, SPACE, &["O", "H", "H"].map(String::from))
}

fn npy(kind: &str, shape: &str, values: &[f64]) -> Vec<u8> {
    let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}\n");
    let length = (header.len() as u16).to_le_bytes();
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), &data].concat()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}

#[test]
fn only_replace_overwrites() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a/b/note.txt");
    io::create_new(&path, |writer| writer.write_all(b"first")).unwrap();
    assert_fails(
        io::create_new(&path, |writer| writer.write_all(b"second")),
        &["note.txt", "already exists"],
    );
    assert_fails(NpyWriter::<f32>::create(&path, &[1]), &["already exists"]);
    assert_eq!(fs::read(&path).unwrap(), b"first");
    io::replace(&path, |writer| writer.write_all(b"third")).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"third");
    assert_eq!(entries(path.parent().unwrap()), [path]);
}

#[test]
fn a_failed_write_changes_nothing() {
    let folder = tempdir().unwrap();
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    fs::write(&old, "kept").unwrap();
    let fail = |writer: &mut dyn std::io::Write| {
        writer.write_all(&[0; 100_000])?;
        Err(std::io::Error::other("disk full"))
    };
    assert_fails(io::replace(&old, fail), &["old", "disk full"]);
    assert_fails(io::create_new(&new, fail), &["new", "disk full"]);
    assert_eq!(fs::read(&old).unwrap(), b"kept");
    assert_eq!(entries(folder.path()), [old]);
}

#[test]
fn both_files_survive_when_a_name_is_taken_during_the_write() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model");
    let result = io::create_new(&path, |writer| fs::write(&path, "theirs").and(writer.write_all(b"ours")));
    let kept = entries(folder.path()).into_iter().find(|entry| *entry != path).unwrap();
    assert_fails(result, &["kept in", kept.to_str().unwrap()]);
    assert_eq!([path, kept].map(|path| fs::read_to_string(path).unwrap()), ["theirs", "ours"]);
}

#[test]
fn new_files_have_ordinary_permissions() {
    let folder = tempdir().unwrap();
    let [ours, plain] = ["ours", "plain"].map(|name| folder.path().join(name));
    io::create_new(&ours, |_| Ok(())).unwrap();
    fs::write(&plain, "").unwrap();
    assert_eq!(fs::metadata(ours).unwrap().permissions(), fs::metadata(plain).unwrap().permissions());
}

#[test]
fn check_free_refuses_early_and_leaves_no_file() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("file");
    io::check_free(&file).unwrap();
    assert!(entries(folder.path()).is_empty());
    fs::write(&file, "").unwrap();
    assert_fails(io::check_free(&file), &["already exists"]);
    assert_fails(io::check_free(folder.path()), &["already exists"]);
    assert_fails(io::check_free(&file.join("below")), &["below"]);
    assert_fails(io::check_free(&folder.path().join("new/")), &["name of a file"]);
    assert_fails(io::check_free(Path::new("")), &["name of a file"]);
}

#[test]
fn streamed_arrays_appear_only_when_finished() {
    let folder = tempdir().unwrap();
    let [single, double] = ["f32.npy", "f64.npy"].map(|name| folder.path().join(name));
    let values = quarters(18);
    let mut singles = NpyWriter::<f32>::create(&single, &[2, 3, 3]).unwrap();
    let mut doubles = NpyWriter::<f64>::create(&double, &[2, 9]).unwrap();
    for piece in values.chunks(7) {
        singles.write(&piece.iter().map(|&value| value as f32).collect::<Vec<_>>()).unwrap();
        doubles.write(piece).unwrap();
    }
    assert!(!single.exists() && !double.exists());
    singles.finish().and(doubles.finish()).unwrap();
    for path in [single, double] {
        assert_eq!(read_frames(&path, SPACE, &[]).unwrap(), values);
    }
}

#[test]
fn arrays_that_miss_their_shape_never_appear() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("array.npy");
    let mut writer = NpyWriter::<f64>::create(&path, &[4]).unwrap();
    writer.write(&[1.0; 3]).unwrap();
    assert_fails(writer.write(&[1.0; 2]), &["array.npy", "room for 1 more"]);
    assert_fails(writer.finish(), &["array.npy"]);
    drop(NpyWriter::<f64>::create(&path, &[4]).unwrap());
    assert_fails(NpyWriter::<f64>::create(&path, &[usize::MAX; 3]), &["too large"]);
    assert!(entries(folder.path()).is_empty());
}

#[test]
fn every_numpy_layout_gives_the_same_frames() {
    for name in ["f64", "f32", "big_endian", "fortran", "flat_fortran_big_endian_f32"] {
        assert_eq!(read_frames(&fixture(name), SPACE, &[]).unwrap(), quarters(18), "{name}");
    }
    for name in ["single_fortran", "single_flat"] {
        assert_eq!(read_frames(&fixture(name), SPACE, &[]).unwrap(), quarters(9), "{name}");
    }
}

#[test]
fn damaged_arrays_get_clear_errors() {
    let whole = fs::read(fixture("f64")).unwrap();
    (0..whole.len())
        .for_each(|length| assert_fails(read("cut.npy", &whole[..length]), &["cut.npy", "header"]));
    let mut with_nan = quarters(18);
    with_nan[13] = f64::NAN;
    for (bytes, words) in [
        (npy("<f8", "(1, 9)", &quarters(18)), "144 bytes follow"),
        (npy("<f8", "(1000000000000, 9)", &quarters(18)), "cut short"),
        (npy("<f8", "(2305843009213693954, 9)", &quarters(18)), "cut short"),
        (npy("<f8", "(3, 2, 3)", &quarters(18)), "expected shape [N, 3, 3]"),
        (npy("<f8", "()", &[1.0]), "expected shape"),
        (npy("<f8", "(0, 3, 3)", &[]), "found none"),
        (npy("<i8", "(2, 9)", &quarters(18)), "float32 or float64"),
        (npy("|O", "(2, 9)", &[]), "float32 or float64"),
        (npy("<f8", "(2, 9)", &with_nan), "frame 1, atom 1"),
        (WATER.into(), "numpy.save"),
    ] {
        assert_fails(read("bad.npy", bytes), &["bad.npy", words]);
    }
    assert_fails(read("frames.mol", WATER), &["frames.mol", "*.xyz"]);
    assert_fails(read_frames(&fixture("absent"), SPACE, &[]), &["absent.npy"]);
}

#[test]
fn xyz_is_read_in_its_common_spellings() {
    let extended = "3\nLattice=\"9 0 0 0 9 0 0 0 9\" Properties=forces:R:3:Z:I:1:pos:R:3 pbc=\"F F F\"\n\
                    9 9 9 8 0 0 1.25\n9 9 9 1 0 7.5 -5\n9 9 9 1 0 -7.5 -5\n";
    for text in [
        WATER,
        extended,
        &format!("\u{feff}{}", WATER.replace('\n', "\r\n")),
        &WATER.replace('\n', "\r"),
        &format!("\n{WATER}\n\n"),
        &WATER.replace("water", ""),
        &WATER.replace("water", "some properties of water"),
        &WATER.replace("water", "properties=\"species:S:1:pos:R:3\""),
        &WATER.replace(' ', "\t").replace("O\t", "  OW\t").replace("H\t", "h2\t"),
        &WATER.replace("1.25", "+0.125D+01 -0.834"),
    ] {
        assert_eq!(read("water.xyz", text).unwrap(), WATER_NM, "{text}");
        assert_eq!(read("WATER.EXTXYZ", [text, WATER].concat()).unwrap(), WATER_NM.repeat(2), "{text}");
    }
}

#[test]
fn bad_xyz_names_the_line() {
    for (from, to, words) in [
        ("3\n", "4\n", ["line 6", "3 atoms"]),
        ("3\n", "three\n", ["line 6", "number of atoms"]),
        ("H 0.0 -7.5 -5.0\n", "", ["line 6", "ends first"]),
        ("water", "Properties=species:S:1", ["line 7", "pos:R:3"]),
        ("water\n", "", ["line 8", "after one comment line"]),
        ("O ", "Os ", ["line 8", "expected element O"]),
        ("O ", "1 ", ["line 8", "expected element O"]),
        (" 1.25", "", ["line 8", "4 columns"]),
        ("1.25", "1,25", ["line 8", "\"1,25\""]),
        ("-7.5", "nan", ["line 10", "finite"]),
    ] {
        assert_fails(read("bad.xyz", [WATER, &WATER.replace(from, to)].concat()), &words);
    }
    assert_fails(read("empty.xyz", "\n"), &["empty.xyz", "found none"]);
}

#[test]
fn flat_systems_need_flat_xyz() {
    let folder = tempdir().unwrap();
    let (path, space) = (folder.path().join("flat.xyz"), Space { atoms: 2, dim: 2 });
    fs::write(&path, "2\n\nX 10 20 0\nX 30 40 0\n").unwrap();
    assert_eq!(read_frames(&path, space, &[]).unwrap(), [1.0, 2.0, 3.0, 4.0]);
    fs::write(&path, "2\n\nX 10 20 0\nX 30 40 1\n").unwrap();
    assert_fails(read_frames(&path, space, &[]), &["line 4", "z = 0"]);
}
