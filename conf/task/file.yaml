_target_: gevrey_ood.tasks.FileTask
path: ???
n_steps: ???
symbols: null # how many, if the file holds symbols
test_share: 0.15
validation_share: 0.05
columns: null
header: null
index: null
decimal: null
encoding: null
