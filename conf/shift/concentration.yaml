_target_: gevrey_ood.tasks.Concentration
factor: 10
grid: [0.1, 0.3, 3, 10]
