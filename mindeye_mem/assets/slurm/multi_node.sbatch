#!/bin/bash
# Train on several GPUs or nodes, one task for each GPU, and requeue until done. Activate your environment, then:
#   sbatch --job-name=subj01 multi_node.sbatch --data_path /path/to/nsd --batch_size 512
# --batch_size is the total over all GPUs. To shard the model, export ACCELERATE_USE_FSDP=true first.
#SBATCH --job-name=mindeye
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export MINDEYE_MEM_STOPPED=$PWD/.stopped-$SLURM_JOB_ID

# Slurm starts the ranks itself. A launcher in between would die of USR1 instead of passing it on.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bash -c \
  'WORLD_SIZE=$SLURM_NTASKS RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec mindeye_mem_train "$@"' rank \
  --model_name "$SLURM_JOB_NAME" --resume_from_ckpt "$@"
status=$?

# A rank that is slow to leave gets killed, which hides the others' status. So they also leave a mark.
if [ -e "$MINDEYE_MEM_STOPPED" ]; then
  rm "$MINDEYE_MEM_STOPPED"
  status=75
fi

# Slurm sends USR1 to every rank shortly before the time limit. Training then saves and exits with 75.
# 138 is the same signal while the data were still being read. Either way, the job goes back in the queue.
if [ "$status" -eq 75 ] || [ "$status" -eq 138 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
