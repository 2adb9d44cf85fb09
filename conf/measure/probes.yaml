probes:
  _target_: gevrey_ood.measurements.probes.Probes
  n: 1024
