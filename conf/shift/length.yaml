_target_: gevrey_ood.tasks.Length
factor: 2
grid: []
