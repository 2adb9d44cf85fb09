finetune: # adapt.n stands for adapt.finetune.n, and so on
  _target_: gevrey_ood.adapters.Finetune
  n: 256
  labels: false
  steps: 300
  batch_size: 16
  lr: 0.004
