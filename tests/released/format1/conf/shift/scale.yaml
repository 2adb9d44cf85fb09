_target_: gevrey_ood.tasks.Scale
grid: [0.45, 0.56, 0.67, 0.78, 0.89, 0.95, 1.05, 1.11, 1.22, 1.33, 1.44, 1.55]
paper: { s: [12, 24], scale: 0.3, height: 1, C: 2, eps: 0, quadratic: 0 }
