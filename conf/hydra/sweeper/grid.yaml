# Every combination of the lists and ranges, as with Hydra's basic sweeper, but checked beforehand.
_target_: hydra_plugins.gevrey_ood_grid.GridSweeper
params: null
