_target_: gevrey_ood.tasks.Worst
budget: 0.5
p: 1
reach: 1.55
grid: [] # further budgets; one search serves them all
paper: null
