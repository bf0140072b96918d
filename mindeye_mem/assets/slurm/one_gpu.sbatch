#!/bin/bash
# Train on one GPU, and requeue until done. Activate your environment, then:
#   sbatch --job-name=subj01 one_gpu.sbatch --data_path /path/to/nsd --subj 1
# The run takes the job's name. Arguments after the script go to mindeye_mem_train.
#SBATCH --job-name=mindeye
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" mindeye_mem_train --model_name "$SLURM_JOB_NAME" --resume_from_ckpt "$@"
status=$?

# Slurm sends USR1 to every rank shortly before the time limit. Training then saves and exits with 75.
# 138 is the same signal while the data were still being read. Either way, the job goes back in the queue.
if [ "$status" -eq 75 ] || [ "$status" -eq 138 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
