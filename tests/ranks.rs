//! Jobs that ranks share: as threads always, and under `mpirun` with the feature `mpi`.

mod program;

use boltzjump::internals::backend::cpu::Cpu;
use boltzjump::internals::job::{Job, Sampling, open_model};
use boltzjump::internals::team::{Link, Team};
use boltzjump::{Error, Result};
use program::Scratch;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

fn on_threads<T: Send>(teams: Vec<Team>, work: impl Fn(&Team) -> Result<T> + Sync) -> Vec<Result<T>> {
    let work = &work;
    std::thread::scope(|scope| {
        let ranks: Vec<_> =
            teams.into_iter().map(|team| scope.spawn(move || team.conclude(work(&team)))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn a_failure_of_any_rank_reaches_the_leader_and_ends_all() {
    for (size, failing) in (1..=9).flat_map(|size| (0..size).map(move |failing| (size, failing))) {
        let outcomes = on_threads(Team::of_threads(size), |team| {
            let add = |all: &mut Vec<usize>, later: Vec<usize>| {
                all.extend(later);
                Ok(())
            };
            assert!(team.gather(vec![team.rank()], add, Ok)?.into_iter().eq(0..size));
            if team.rank() == failing {
                return Err(Error::Invalid("the disk is full".into()));
            }
            team.gather(Vec::new(), add, Ok)
        });
        assert!(
            outcomes.iter().all(|outcome| outcome.as_ref().unwrap_err().to_string().contains("disk is full"))
        );
    }
}

/// A link that notes the longest message.
struct Metered(mpsc::Sender<Vec<u8>>, Mutex<mpsc::Receiver<Vec<u8>>>, Arc<AtomicUsize>);

impl Link for Metered {
    fn send(&self, message: Vec<u8>) {
        self.2.fetch_max(message.len(), Relaxed);
        self.0.send(message).unwrap();
    }

    fn receive(&self) -> Option<Vec<u8>> {
        self.1.lock().unwrap().recv().ok()
    }
}

#[test]
fn a_hundred_ranks_draw_the_same_run_and_exchange_no_samples() {
    let (longest, mut far_ends) = (Arc::new(AtomicUsize::new(0)), HashMap::new());
    let mut connect = |rank: usize, other: usize| -> Box<dyn Link> {
        Box::new(far_ends.remove(&(rank, other)).unwrap_or_else(|| {
            let (there, back) = (mpsc::channel(), mpsc::channel());
            far_ends.insert((other, rank), Metered(back.0, there.1.into(), longest.clone()));
            Metered(there.0, back.1.into(), longest.clone())
        }))
    };
    let teams = (0..100).map(|rank| Team::new(rank, 100, |other| connect(rank, other))).collect();
    let (scratch, model, cpu) = (Scratch::new(), open_model("gmm-2".as_ref()).unwrap(), Cpu::default());
    let sampling = Sampling {
        method: boltzjump::internals::sample::Method::Ddpm,
        steps: Some(2),
        ..Sampling::default()
    };
    let outcomes = on_threads(teams, |team| {
        let job = Job { backend: &cpu, progress: &(), team };
        let sample = |samples| job.sample(&model, Sampling { samples, ..sampling }, &scratch.path("shared"));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        pool.install(|| {
            [60, 400_000, 1_000_000].into_iter().try_for_each(|samples| sample(samples).map(drop))
        })
    });
    outcomes.into_iter().for_each(Result::unwrap);
    scratch.run("sample gmm-2 --method ddpm --steps 2 --samples 1e6 --device cpu --out alone").finishes();
    scratch.assert_same_run("shared", "alone");
    // The arrays have 24 MB.
    assert!(longest.load(Relaxed) < 400_000, "{longest:?}");
}

#[test]
fn several_tasks_never_repeat_the_work_silently() {
    let scratch = Scratch::new();
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let run = |command| scratch.run_after(&format!("export {variable}=4"), command);
        run("mcmc water-1 --out frames.npy").fails(&["4 tasks", "--alone"]);
        run("sample water-1 --samples 9 --device cpu --alone").finishes();
    }
    // A batch script has this one before it starts any task.
    scratch.run_after("export SLURM_NTASKS=4", "sample water-1 --samples 9 --device cpu").finishes();
}

#[cfg(feature = "mpi")]
mod under_mpirun {
    use super::program::{Finished, MPIRUN_OPTIONS, PROGRAM, Scratch, recipe, signal};
    use std::process::Command;

    /// Each rank first runs `prelude` in a shell, where `$rank` is its number.
    fn mpirun(ranks: usize, prelude: &str) -> Command {
        let mut mpirun = Command::new("mpirun");
        let script = format!("rank=$OMPI_COMM_WORLD_RANK; {prelude}; exec \"$0\" \"$@\"");
        mpirun.args(MPIRUN_OPTIONS.split(' ')).args(["-n", &ranks.to_string(), "sh", "-c", &script, PROGRAM]);
        mpirun
    }

    #[test]
    fn one_two_and_four_ranks_give_the_same_run() {
        for sampler in ["water-1 --samples 9001", "water-3 --samples 3", "gmm-2 --method bridge --steps 2"] {
            let scratch = Scratch::new();
            for ranks in [1, 2, 4] {
                let run = scratch
                    .run_as(mpirun(ranks, ":"), &format!("sample {sampler} --device cpu --out {ranks}"));
                assert_eq!(run.finishes().stdout.matches("Pareto k  ").count(), 1);
                assert_eq!(scratch.json(&format!("{ranks}/run.json"))["workers"][0]["ranks"], ranks);
                scratch.assert_same_run(&ranks.to_string(), "1");
            }
        }
    }

    #[test]
    fn a_run_goes_on_with_other_ranks_and_merges_from_shards_of_ranks() {
        let (scratch, command) = (Scratch::new(), "sample water-1 --samples 30000 --device cpu");
        scratch.run(&format!("{command} --out whole")).finishes();
        for ranks in [4, 3] {
            scratch.run_as(mpirun(ranks, ":"), &format!("{command} --out cut --time-limit 0s")).exits(75);
        }
        for options in ["--out cut", "--shard 0/2 --out 0", "--shard 1/2 --out 1"] {
            scratch.run_as(mpirun(2, ":"), &format!("{command} {options}")).finishes();
        }
        scratch.run("merge 0 1 --out merged").finishes();
        ["cut", "merged"].into_iter().for_each(|folder| scratch.assert_same_run(folder, "whole"));
    }

    #[test]
    fn training_and_fitting_do_not_depend_on_the_ranks() {
        let scratch = Scratch::new();
        scratch.write(
            "recipe.toml",
            recipe(110, 600, "loss.kind = 'denoiser'\nnetwork = { width = 16, layers = 2 }"),
        );
        let train = |ranks, options: &str| {
            scratch.run_as(mpirun(ranks, ":"), &format!("train recipe.toml --device cpu --out {options}"))
        };
        for ranks in [1, 2, 4] {
            train(ranks, &ranks.to_string()).exits(0);
            scratch.assert_same_training(&ranks.to_string(), "1");
        }
        while !scratch.path("cut/state.bin").exists() {
            scratch.run("train recipe.toml --device cpu --out cut --time-limit 0s").exits(75);
        }
        train(4, "cut --time-limit 1ms").exits(75);
        train(3, "cut").exits(0);
        scratch.assert_same_training("cut", "1");

        let [one, two] = [1, 2].map(|ranks| {
            scratch.run_as(
                mpirun(ranks, ":"),
                &format!("fit gmm-2 --minutes 1e-9 --device cpu --out fit-{ranks}"),
            );
            scratch.model(&format!("fit-{ranks}"))
        });
        assert!(one.networks == two.networks && one.jacobian == two.jacobian);
    }

    #[test]
    fn a_rank_that_is_killed_signalled_or_out_of_room_ends_the_job_and_nothing_is_lost() {
        let (scratch, command) = (Scratch::new(), "sample water-1 --device cpu --samples");
        scratch.run(&format!("{command} 60000 --out whole")).finishes();
        for (name, rank) in [("KILL", 0), ("KILL", 2), ("USR1", 1)] {
            let out = format!("{name}-{rank}");
            let mut job = scratch.start_as(
                mpirun(3, "echo $$ > pid-$rank"),
                &format!("{command} 60000 --threads 1 --out {out}"),
            );
            scratch.wait_for(&format!("{out}/chunks.bin"), &mut job);
            signal(
                String::from_utf8(scratch.read(&format!("pid-{rank}"))).unwrap().trim().parse().unwrap(),
                name,
            );
            let status = Finished::of(job).status;
            assert!(status != Some(0) && (name == "KILL" || status == Some(75)), "{status:?}");
            scratch.run_as(mpirun(2, ":"), &format!("{command} 60000 --out {out}")).finishes();
            scratch.assert_same_run(&out, "whole");
        }
        // The limit leaves room for MPI's own files, and none for the second half of the run.
        let limited = mpirun(2, "[ $rank = 0 ] || ulimit -f 100000");
        scratch
            .run_as(limited, &format!("{command} 1e7 --out full"))
            .fails(&["rank 1", "positions.npy.partial"]);
    }

    #[test]
    fn ranks_that_disagree_or_are_not_joined_are_refused() {
        let scratch = Scratch::new();
        scratch
            .run_as(mpirun(2, "mkdir -p $rank/run; cd $rank"), "sample water-1 --device cpu --out run")
            .fails(&["all nodes share"]);
        scratch
            .run_as(mpirun(2, "set -- \"$@\" --seed $rank"), "sample water-1 --device cpu")
            .fails(&["`seed`"]);
        scratch
            .run_as(mpirun(2, "set -- \"$@\" --samples 1${rank}0"), "sample water-1 --device cpu")
            .fails(&["`samples`"]);
        scratch
            .run_as(mpirun(1, "export OMPI_COMM_WORLD_SIZE=4"), "sample water-1 --device cpu")
            .fails(&["4 tasks", "joins 1"]);
    }
}
