_target_: gevrey_ood.tasks.Corrupt
share: 0.1
grid: [0.05, 0.1, 0.2]
