attention:
  _target_: gevrey_ood.measurements.attention.Attention
  n: 256
  tokens: 64
  shifts: 1
