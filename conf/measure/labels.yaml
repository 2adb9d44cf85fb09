labels:
  _target_: gevrey_ood.measurements.adapted.Labels
  counts: [4, 32, 256, 2048]
  n: 512
