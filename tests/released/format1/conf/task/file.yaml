_target_: gevrey_ood.tasks.FileTask
path: ???
n_steps: ???
test_share: 0.15
validation_share: 0.05
header: null
index: null
decimal: null
