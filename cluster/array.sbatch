#!/bin/bash
# One run as a job array, without MPI. Each task draws a shard into runs/, and requeues itself until that is finished.
#
#     sbatch array.sbatch sample water-3 --samples 1e9
#
#SBATCH --array=0-99
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" boltzjump "$@" --shard slurm
status=$?
if [ $status -eq 75 ]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit $status
