# @package _global_
defaults:
  - override /shift: range

task:
  _target_: gevrey_ood.tasks.MeanSquare
  n_inputs: 4
  n_integers: 10
  fraction: 0.5

trainer:
  max_steps: 4500
  batch_size: 64

eval: # losses at small k are heavy-tailed
  n: 32768
  bound_pairs: 4096
