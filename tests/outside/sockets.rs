//! `sample` as an i-PI server.

use crate::client::{Client, Fault};
use crate::program::{Finished, Scratch, signal};
use crate::{assert_same_estimates, number};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

const SAMPLE: &str = "sample water-1 --samples 3000 --energy ipi:./socket --out run";

fn built_in(scratch: &Scratch, arguments: &str) -> serde_json::Value {
    scratch.run(&format!("sample {arguments} --out built-in")).exits(0);
    scratch.summary("built-in")
}

#[test]
fn clients_give_the_estimates_of_the_built_in_energy() {
    let scratch = Scratch::new();
    let mut texts = Vec::new();
    for (molecules, options) in [(1, "--out monomer"), (2, "--out dimer --cell 2,3,4 --monomer monomer")] {
        // As large as a quantum code's.
        let client = Client { offset: -2e5 * molecules as f64, ..Client::water(molecules) };
        let server =
            scratch.start(&format!("sample water-{molecules} --samples 800 --energy ipi:./socket {options}"));
        let clients = [client.start(&scratch), client.start(&scratch)];
        texts.push(Finished::of(server).exits(3).stdout);
        clients.into_iter().for_each(|client| client.join().unwrap());
        assert!(!scratch.path("socket").exists() && client.repeats() == 0);
        if molecules == 2 {
            let (summary, reference) =
                (scratch.summary("dimer"), built_in(&scratch, "water-2 --samples 800"));
            assert_same_estimates(&summary, &reference, client.offset);
            assert_eq!(summary["energy_calls"], client.count());
            let [found, expected] =
                [&summary, &reference].map(|all| number(&all["formation_free_energy"]["value"]));
            assert!((found - expected).abs() < 0.05, "{found} against {expected}");

            let (cell, frame) = (client.cell.lock().unwrap(), &client.answered.lock().unwrap()[0]);
            for (axis, edge) in [2.0, 3.0, 4.0].into_iter().enumerate() {
                assert!((cell[4 * axis] * 0.0529177 - edge).abs() < 1e-4 && cell[axis + 1] == 0.0);
                assert!((cell[4 * axis] * cell[9 + 4 * axis] - 1.0).abs() < 1e-12);
                assert!((frame[axis..].iter().step_by(3).sum::<f64>() / 6.0 - 0.5 * edge).abs() < 1e-5);
            }
        }
    }
    assert!(texts.iter().all(|text| text.contains("NOT CERTIFIED: no frames of this energy")), "{texts:?}");
}

#[test]
fn a_faulty_client_is_dropped_and_costs_nothing() {
    let (scratch, client) = (Scratch::new(), Client::water(1));
    let server = scratch.start(SAMPLE);
    let faults = [
        (Fault::Vanishes, "went away"),
        (Fault::Garbage, "sent \"\\x1b[2J HTTP/1.\" where i-PI's protocol has FORCEREADY"),
        (Fault::NanEnergy, "sent an energy of NaN"),
        (Fault::NanForce, "sent a force of NaN"),
        (Fault::WrongAtoms, "sent forces on 2147483647 atoms, and the system has 3"),
        (Fault::HugeExtra, "announced 2147483647 further bytes"),
    ];
    for (fault, _) in faults {
        client.failing(20, fault).start(&scratch).join().unwrap();
    }
    Client { offset: 5e3, ..Client::water(1) }.start(&scratch).join().unwrap();
    assert_eq!(scratch.path("socket").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    scratch.run(&SAMPLE.replace("--out run", "--out other")).fails(&["cannot listen", "another server"]);
    let _silent = std::os::unix::net::UnixStream::connect(scratch.path("socket")).unwrap();
    client.failing(100, Fault::Vanishes).start(&scratch);
    client.start(&scratch);

    let log = Finished::of(server).exits(3).stderr;
    for (id, (_, words)) in (1..).zip(faults) {
        assert!(log.contains(&format!("dropped client {id}, which {words}")), "{log}");
    }
    assert!(log.contains("client 7, which sent energies near") && client.repeats() == 0, "{log}");
    assert_same_estimates(&scratch.summary("run"), &built_in(&scratch, "water-1 --samples 3000"), 0.0);
}

#[test]
fn a_server_that_is_killed_or_stopped_keeps_its_energies() {
    let (scratch, client) = (Scratch::new(), Client::water(1));
    for (name, status) in [("KILL", None), ("TERM", Some(75))] {
        let server = scratch.start(SAMPLE);
        client.failing(700, Fault::Vanishes).start(&scratch).join().unwrap();
        signal(server.id(), name);
        assert_eq!(Finished::of(server).status, status);
    }
    // Half a record, and a damaged one.
    let mut receipts = scratch.read("run/receipts.bin");
    receipts[100] ^= 1;
    scratch.write("run/receipts.bin", [receipts, vec![7; 10]].concat());
    let server = scratch.start(SAMPLE);
    client.start(&scratch);
    Finished::of(server).exits(3);
    assert_eq!(client.repeats(), 1);
    assert_same_estimates(&scratch.summary("run"), &built_in(&scratch, "water-1 --samples 3000"), 0.0);
    // It needs no client again.
    scratch.run(SAMPLE).exits(3);
}

#[test]
fn a_frame_that_no_client_can_do_is_left_to_retry() {
    let (scratch, client) = (Scratch::new(), Client::water(1));
    let server = scratch.start("sample water-1 --samples 100 --energy ipi:./socket --out run");
    for after in [99, 0, 0] {
        client.failing(after, Fault::NanEnergy).start(&scratch).join().unwrap();
    }
    let Finished { stdout, stderr, .. } = Finished::of(server).exits(3);
    assert!(
        stderr.contains("frame 99 is given up") && stdout.contains("first 99 of 100"),
        "{stdout}{stderr}"
    );
    assert_eq!(scratch.read("run/retry.txt"), b"99\n");
}

#[test]
fn tcp_serves_too() {
    let scratch = Scratch::new();
    let mut server = scratch.start("sample water-1 --samples 3000 --energy ipi:127.0.0.1:0 --out run");
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines();
    let line = log.next().unwrap().unwrap();
    let address = line.split([' ', ',']).find(|word| word.starts_with("127.0.0.1:")).unwrap();
    let stream = std::net::TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    Client::water(1).serve(stream).unwrap();
    Finished::of(server).exits(3);
    assert_same_estimates(&scratch.summary("run"), &built_in(&scratch, "water-1 --samples 3000"), 0.0);
}

#[test]
fn bad_requests_are_refused() {
    let scratch = Scratch::new();
    scratch.write("socket", "mine");
    scratch.run(SAMPLE).fails(&["another file has this name"]);
    assert_eq!(scratch.read("socket"), b"mine");
    scratch.run("sample lj-13 --energy none").fails(&["has no elements"]);
    scratch.run("sample water-3 --energy none --cell 0.5").fails(&["does not fit the cell"]);
    scratch.run("sample water-1 --energy none --steps 7").fails(&["not tuned"]);
    scratch.run("sample water-1 --energy none --samples 1e9").fails(&["at most 100000000"]);
    scratch.run("fit water-1 --energy ipi:./free").fails(&["--from", "--data"]);
    scratch.run("fit --from water-1 --energy none").fails(&["--data"]);
    scratch.run("fit water-2 --from water-1 --energy ipi:./free").fails(&["is of water-1"]);
    for options in ["--energy xtb", "--energy ipi:host:99999", "--cell 3", "--energy none --no-positions"] {
        scratch.run(&format!("sample water-1 {options}")).exits(2);
    }
}
