#!/bin/bash
# One run on CPU nodes, with a rank on each. It requeues itself until it is finished.
#
#     sbatch cpu.sbatch sample water-3 --samples 1e9 --out trimer
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=64
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit --cpus-per-task.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" boltzjump "$@" --device cpu
status=$?
if [ $status -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
