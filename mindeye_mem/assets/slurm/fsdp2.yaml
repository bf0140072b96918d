# Shard weights, gradients and optimiser state over the GPUs of one node:
#   accelerate launch --config_file fsdp2.yaml --num_processes 4 -m mindeye_mem train --data_path /path/to/nsd
# The engine chooses the layers to shard and the precision.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_reshard_after_forward: true
  fsdp_cpu_ram_efficient_loading: false
machine_rank: 0
num_machines: 1
num_processes: 4
mixed_precision: "no"
