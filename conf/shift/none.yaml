_target_: gevrey_ood.tasks.NoShift
grid: []
