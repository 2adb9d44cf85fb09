ablation:
  _target_: gevrey_ood.measurements.ablation.Ablation
  n: 512
