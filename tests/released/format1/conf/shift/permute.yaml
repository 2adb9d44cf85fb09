_target_: gevrey_ood.tasks.Permute
grid: [] # stays empty: each alpha is another training
paper: { s: [12, 24], scale: 0.3, height: 1, C: 2, eps: 0, quadratic: 0 }
