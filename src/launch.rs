//! What mpirun, srun or a batch system says of this process, through its environment.

use crate::run::Shard;
use std::num::NonZero;

/// The first of these variables that holds a number.
fn number(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

/// How many copies of this command were started together. `SLURM_NTASKS` is no sign of that, since a batch script
/// has it too.
pub fn tasks() -> usize {
    number(&["OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]).unwrap_or(1)
}

pub fn local_rank() -> usize {
    let names =
        ["OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];
    number(&names).unwrap_or(0)
}

/// The threads of a process that shares its cores with so many, and its node with so many, itself included.
pub fn threads(on_cores: usize, on_node: usize) -> usize {
    // This heeds the affinity mask and the control group's quota, which not every cluster sets.
    let available = std::thread::available_parallelism().map_or(1, NonZero::get) / on_cores;
    let of_node =
        number(&["SLURM_CPUS_ON_NODE", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS"]).map(|cores| cores / on_node);
    available.min(number(&["SLURM_CPUS_PER_TASK"]).or(of_node).unwrap_or(available)).max(1)
}

/// `I/COUNT`, or `slurm` for this task's place in its job array.
pub fn shard(text: &str) -> Result<Shard, String> {
    if !text.eq_ignore_ascii_case("slurm") {
        return text.parse().map_err(|problem| format!("{problem}, or `slurm`"));
    }
    let variable = |name| number(&[&format!("SLURM_ARRAY_TASK_{name}")]).map(|value| value as u64);
    let [Some(task), Some(first), Some(last), Some(count)] = ["ID", "MIN", "MAX", "COUNT"].map(variable)
    else {
        return Err(
            "this is no task of a Slurm job array; submit it with `sbatch --array`, or give I/COUNT".into()
        );
    };
    let step = variable("STEP").unwrap_or(1).max(1);
    match (task.checked_sub(first), last.checked_sub(first)) {
        (Some(offset), Some(span)) if span == count.saturating_sub(1) * step && offset % step == 0 => {
            Shard::new(offset / step, count).map_err(|problem| problem.to_string())
        }
        _ => Err("this job array is a list and not a range; give `$SLURM_ARRAY_TASK_ID/COUNT`".into()),
    }
}
