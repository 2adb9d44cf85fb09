# @package _global_
defaults:
  - override /shift: input_scale
  - override /task_model: gpt2_deep

task:
  _target_: gevrey_ood.tasks.Tree
  depth: 3
  dim: 5
  n_demos: 30
  train_demos: null
  n_tasks: null
  noise: 0
  tokens: packed

trainer:
  max_steps: 2500
