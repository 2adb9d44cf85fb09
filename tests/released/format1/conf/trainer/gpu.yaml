accelerator: gpu
devices: 1
num_nodes: 1
