rescale:
  _target_: gevrey_ood.adapters.Rescale
