_target_: gevrey_ood.tasks.Drift
share: 0.5
grid: [0.25, 0.5, 0.75]
