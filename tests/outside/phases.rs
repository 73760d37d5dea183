//! `sample --energy none`, and then `reweight`.

use crate::assert_same_estimates;
use crate::client::HARTREE;
use crate::program::Scratch;
use boltzjump::internals::io::NpyWriter;

const DRAW: &str = "sample water-1 --samples 6000 --energy none --out run";

/// The frames that were handed out, each as its number, its built-in energy and its text.
fn draw(scratch: &Scratch) -> Vec<(usize, f64, String)> {
    assert!(scratch.run(DRAW).exits(0).stdout.contains("run/frames.xyz"));
    let text = String::from_utf8(scratch.read("run/frames.xyz")).unwrap();
    let (energies, lines) =
        (scratch.run("energy water-1 run/frames.xyz").exits(0).stdout, Vec::from_iter(text.lines()));
    let frame = |(lines, energy): (&[&str], &str)| {
        let number = lines[1].split(' ').find_map(|word| word.strip_prefix("frame=")).unwrap();
        (number.parse().unwrap(), energy.parse().unwrap(), lines.join("\n") + "\n")
    };
    lines.chunks(5).zip(energies.lines()).map(frame).collect()
}

fn table<'a>(
    frames: impl IntoIterator<Item = &'a (usize, f64, String)>,
    line: fn(usize, f64) -> String,
) -> String {
    frames.into_iter().map(|&(number, energy, _)| line(number, energy)).collect()
}

fn plain(number: usize, energy: f64) -> String {
    format!("{number} {energy}\n")
}

#[test]
fn instalments_in_any_order_and_form_give_the_built_in_estimates() {
    let scratch = Scratch::new();
    let frames = draw(&scratch);
    scratch.run("sample water-1 --samples 6000 --out built-in").exits(0);
    let reference = scratch.summary("built-in");
    assert!(frames.len() < 6000 && reference["zero_weights"] == 6000 - frames.len());

    // A later part, which gives no estimate.
    scratch.write("late.csv", table(frames[4000..].iter().rev(), |n, e| format!("{n},{}\n", e / HARTREE)));
    assert!(scratch.run("reweight run late.csv --unit Hartree").exits(3).stdout.contains("NO ESTIMATE"));

    // An early part with a failure.
    let failed = frames[1500].0;
    let mut array = NpyWriter::create(&scratch.path("early.npy"), &[2000, 2]).unwrap();
    for &(number, energy, _) in &frames[..2000] {
        array.write(&[number as f64, if number == failed { f64::NAN } else { energy / 4.184 }]).unwrap();
    }
    array.finish().unwrap();
    let text = scratch.run("reweight run early.npy --unit kcal/mol").exits(3).stdout;
    assert!(text.contains(&format!("frames to retry: {failed}, {}", frames[2000].0)), "{text}");
    scratch.run(&format!("sample water-1 --samples {failed} --out prefix")).exits(0);
    assert_same_estimates(&scratch.summary("run"), &scratch.summary("prefix"), 0.0);
    assert_eq!(scratch.summary("run")["pending"], 2001);
    assert!(scratch.array::<f64>("run/log_weights.npy")[failed..].iter().all(|x| x.is_nan()));
    let rest = || frames[1500..=1500].iter().chain(&frames[2000..4000]);
    assert_eq!(
        scratch.read("run/retry.xyz"),
        rest().map(|(.., text)| &text[..]).collect::<String>().as_bytes()
    );

    let with_energy = |(_, energy, text): &(usize, f64, String)| {
        text.replace(" frame=", &format!(" free_energy=0 Energy={} frame=", energy / 96.485_332_123_31))
    };
    scratch.write("rest.extxyz", rest().map(with_energy).collect::<String>());
    scratch.run("reweight run rest.extxyz rest.extxyz --unit eV").exits(3);
    assert_same_estimates(&scratch.summary("run"), &reference, 0.0);
    assert!(
        !scratch.path("run/retry.txt").exists() && scratch.summary("run")["energy_calls"] == frames.len()
    );

    // A longer run keeps the energies.
    scratch.run(&DRAW.replace("6000", "6010")).exits(3);
    assert_eq!(scratch.summary("run")["pending"], 10);
}

#[test]
fn tables_as_people_save_them_are_read_alike() {
    type Form = (&'static str, fn(usize, f64) -> String);
    let forms: [Form; 7] = [
        ("", plain),
        ("\u{feff}Frame;Energy (kJ/mol)\r\n", |n, e| format!("{n};{e:.12}\r\n").replace('.', ",")),
        ("My results\n\nframe\tenergy\n", |n, e| format!("{n}\t{e}\t\n\n")),
        ("# frame number and energy\n", |n, e| {
            format!("  {:e}   {e:E} # fine\n# its frame had a low energy\n", n as f64).replace('E', "D")
        }),
        (",energy,seconds,frame\n", |n, e| format!("0,{e},1.5,{n}\n")),
        ("\"id\", \"E\"\r", |n, e| format!("\"{n}\", \"{e}\"\r")),
        ("index frame energy\n", |n, e| format!("7 {n} {e}\nindex frame energy\n")),
    ];
    let scratch = Scratch::new();
    let frames = draw(&scratch);
    let mut expected = None;
    for (header, line) in forms {
        scratch.write("table", header.to_owned() + &table(&frames[..200], line));
        scratch.run("reweight run table --unit kJ/mol").exits(3);
        let summary = scratch.summary("run");
        assert_same_estimates(&summary, expected.get_or_insert_with(|| summary.clone()), 0.0);
        std::fs::remove_file(scratch.path("run/receipts.bin")).unwrap();
    }
}

#[test]
fn a_doubtful_file_is_refused_whole() {
    let scratch = Scratch::new();
    let frames = draw(&scratch);
    let refuses = |name: &str, text: &str, unit: &str, words: &[&str]| {
        scratch.write(name, text);
        scratch.run(&format!("reweight run {name} --unit {unit}")).fails(words);
    };
    let good = table(&frames[..200], plain);
    for (text, words) in [
        (good.clone() + "6000 1.5\n", "line 201: there is no frame 6000"),
        (good.clone() + "5 99\n", "frame 5 has 99 kJ/mol here"),
        (good.clone() + "300 1.5 2\n", "a header that names `frame` and `energy`"),
        (good.clone() + "300 1.5x\n", "found \"1.5x\""),
        (good.clone() + "300;1,234\n", "with a decimal point"),
        (good.clone() + "300 -inf\n", "found -inf"),
        (good.clone() + "300 1.", "cut short"),
        ("frame,energy_eV\n".to_owned() + &good, "this header says eV, and --unit says kJ/mol"),
        (table(&frames[..9], |_, e| format!("{e}\n")), "is no frame's number"),
        ("frame,energy\n0,\"-1,234.5\"\n".into(), "no comma within a number"),
        ("frame energy seconds\n0 1.5 3\n1 3\n".into(), "nan for a missing value"),
        ("frame total energy seconds\n0 1.5 3\n".into(), "one-word titles"),
        (String::new(), "found no energy"),
    ] {
        refuses("table.txt", &text, "kJ/mol", &[words]);
    }
    refuses("table.txt", &good, "eV", &["Check --unit"]);
    refuses(
        "other.xyz",
        &frames[3].2.replace("frame=3", "frame=4 energy=1"),
        "eV",
        &["not those of frame 4"],
    );
    refuses("other.xyz", &frames[3].2.replace("frame=3", "energy=1"), "eV", &["frame=NUMBER"]);
    assert!(scratch.read("run/receipts.bin").is_empty());

    // Wrong energies that were forced in can be replaced.
    scratch.run("reweight run table.txt --unit eV --force").exits(3);
    refuses("table.txt", &good, "kJ/mol", &["--force"]);
    scratch.run("reweight run table.txt --unit kJ/mol --force").exits(3);
    assert!(scratch.summary("run")["ess_fraction"].as_f64().unwrap() > 0.9);
    refuses("table.txt", "300 -9000\n", "kJ/mol", &["and the others near"]);

    // Scripts write such values for failures.
    scratch.write("table.txt", format!("{} 0.0\n", frames[200].0));
    scratch.run("reweight run table.txt --unit kJ/mol").fails(&["exactly 0"]);

    scratch.run("sample water-1 --samples 100 --out built-in").exits(0);
    scratch.run("reweight built-in table.txt --unit eV").fails(&["has the built-in energy"]);
    scratch.run("reweight run table.txt --unit eV --monomer built-in").fails(&["for --monomer"]);
    scratch.run("reweight nowhere table.txt --unit eV").fails(&["expected the folder"]);
}

#[test]
fn a_held_out_trajectory_certifies_its_own_energy_alone() {
    let scratch = Scratch::new();
    scratch.run("mcmc water-1 --samples 8000 --out frames.npy").exits(0);
    let frames = draw(&scratch);
    scratch.write("own", table(&frames, plain));
    // Stretched bonds are cheaper.
    let positions = scratch.array::<f32>("run/positions.npy");
    let stretch = |number: usize| positions[9 * number..][..9].iter().map(|&x| f64::from(x * x)).sum::<f64>();
    let softer = frames.iter().map(|&(number, energy, _)| plain(number, energy - 1500.0 * stretch(number)));
    scratch.write("other", softer.collect::<String>());
    scratch.write("failing", table(&frames, |n, e| plain(n, if n % 20 == 0 { 1e20 } else { e })));
    for own in ["run/frames.xyz", "run/positions.npy"] {
        scratch.run(&format!("{DRAW}-own --held-out {own}")).fails(&["a model's samples"]);
    }
    for (name, status, words) in
        [("own", 0, "(certified)"), ("other", 3, "for another energy"), ("failing", 3, "far above")]
    {
        scratch.run(&format!("{DRAW}-{name} --held-out frames.npy")).exits(0);
        let text = scratch.run(&format!("reweight run-{name} {name} --unit kJ/mol")).exits(status).stdout;
        assert!(text.contains(words), "{text}");
    }
    assert!(
        (scratch.summary("run-failing")["observables"]["energy"]["value"].as_f64().unwrap() - 2.49).abs()
            < 0.2
    );
}
