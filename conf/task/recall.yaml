# @package _global_
defaults:
  - override /shift: drift
  - override /task_model: mini_conv

task:
  _target_: gevrey_ood.tasks.Recall
  keys: 16
  n_demos: 24
  train_demos: null

trainer:
  max_steps: 1500
  batch_size: 16
