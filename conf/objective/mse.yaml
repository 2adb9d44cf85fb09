_target_: gevrey_ood.training.objectives.SquaredError
