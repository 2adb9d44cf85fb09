# @package _global_
defaults:
  - override /shift: corrupt
  - override /task_model: mini_coupled

task:
  _target_: gevrey_ood.tasks.Compose
  group: S3
  n_steps: 12
  min_steps: 1 # each batch draws its number of steps from here to n_steps
  scratchpad: true
  unseen: ${oc.select:shift.task_default,0} # above 0 with shift=unseen_pairs

trainer:
  max_steps: 2500
  batch_size: 32
