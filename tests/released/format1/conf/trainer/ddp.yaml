# Devices on each node: GPUs, or CPU processes where there is no GPU.
accelerator: auto
devices: 2
num_nodes: 1
