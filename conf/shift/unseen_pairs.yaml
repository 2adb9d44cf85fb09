_target_: gevrey_ood.tasks.UnseenPairs
share: 1
grid: [0.25, 0.5, 1]
task_default: 0.33 # of task.unseen
