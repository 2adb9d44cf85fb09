_target_: gevrey_ood.training.objectives.Mixup
weight: 0.01
