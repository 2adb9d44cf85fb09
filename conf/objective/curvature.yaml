# These suit cot, and were chosen on its loss at beta=1.55. docs/robustness.md has the limits.
_target_: gevrey_ood.training.objectives.Curvature
weight: 0.01
reach: 1
