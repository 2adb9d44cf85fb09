_target_: gevrey_ood.tasks.Range
grid: [0, 1, 2, 3, 4, 5]
# `quadratic: null` stands for the paper's 10 + k, the largest mean.
paper: { s: [null, 16], scale: 0.15, height: 6, C: 2, eps: 3.556678, quadratic: null }
