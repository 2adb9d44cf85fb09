# @package _global_
defaults:
  - override /shift: scale

task:
  _target_: gevrey_ood.tasks.ChainOfThought
  values: [-2, -1, 1, 2]
  n_steps: 2
  n_demos: 20
  train_demos: null
  noise: 0.5
  step_noise: 0
  activation: leaky_relu
  slope: 0.5
  supervise: all
  scratchpad: true

trainer:
  batch_size: 16
