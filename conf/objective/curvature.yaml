# These suit cot, and were chosen on its loss at beta=1.55. docs/robustness.md has the limits.
_target_: gevrey_ood.training.objectives.Curvature
weight: 0.03
reach: 1
fade: 0.3 # the last share of steps, over which the penalty falls to 0
