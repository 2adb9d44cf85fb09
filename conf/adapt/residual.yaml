residual:
  _target_: gevrey_ood.adapters.Residual
