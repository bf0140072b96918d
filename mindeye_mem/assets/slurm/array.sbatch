#!/bin/bash
# Run the memory study, one job for each array task. Activate your environment, then:
#   sbatch --job-name=memory array.sbatch --data_path /path/to/nsd --subj 1
# The default study has 39 jobs. Spare tasks do nothing, and the last to finish writes the report.
#SBATCH --job-name=memory-study
#SBATCH --array=0-38
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  mindeye_mem compare --model_name "$SLURM_JOB_NAME" --task "$SLURM_ARRAY_TASK_ID" "$@"
status=$?

# Slurm sends USR1 to every rank shortly before the time limit. Training then saves and exits with 75.
# 138 is the same signal while the data were still being read. Either way, the job goes back in the queue.
if [ "$status" -eq 75 ] || [ "$status" -eq 138 ]; then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
