#!/bin/bash
# Train on two nodes of four GPUs:  sbatch examples/train.slurm RECIPE DATA_DIR OUT.pt
# All nodes must see DATA_DIR and OUT.pt. A requeued job continues from its last saved epoch.
#SBATCH --job-name=p2s-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
    --rdzv-id "$SLURM_JOB_ID" --rdzv-backend c10d --rdzv-endpoint "$first_node:29500" \
    -m p2s train "$1" "$2" -o "$3" --resume "${@:4}"
