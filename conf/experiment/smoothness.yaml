# Does smoothness buy robustness? GELU is Gevrey and ReLU is not; the objectives change curvature.
name: smoothness
overrides:
  - model.activation=gelu,relu
  - objective=mse,curvature,mixup
  - seed=0,1,2
  - eval.figures=false
  - figure.width=5.5
parts:
  scale: [task=cot, shift=scale]
  permute: [task=cot, shift=permute]
  range: [task=mean_square, shift=range]

figures:
  - name: against_curvature
    title: Loss under shift against measured curvature
    xlabel: curvature (rms second difference)
    x: curvature
    where: &far { shift_id: [scale(beta=1.55), permute(alpha=0.25), range(k=5.0)] }
  - name: against_order
    title: Loss under shift against Gevrey order
    xlabel: Gevrey order
    x: order
    where: *far
  - name: cost
    title: What each objective costs in distribution
    xlabel: activation and objective
    x: series
    where: { shift_type: none }
  - name: scale
    title: Chain of thought on scaled latents
    xlabel: β
    where: { shift_type: scale }
    references: false
    steps: [2]
    modes: [autoregressive]
  - name: range
    title: Mean square under a range shift
    xlabel: k
    where: { shift_type: range }
    references: false
    steps: [2]
    modes: [autoregressive]

claims:
  - claim: The penalty lowers the measured curvature
    table: smoothness
    rule: below
    left: { column: curvature, where: { objective: curvature } }
    right: { column: curvature, where: { objective: mse } }
    by: [task, model.activation, step]
  - claim: The penalty lowers the loss at every beta
    where: { shift_type: scale, mode: autoregressive, step: 2 }
    <<: &penalty
      rule: below
      left: { column: mse, where: { objective: curvature } }
      right: { column: mse, where: { objective: mse } }
      by: [model.activation, shift_id]
  - claim: The penalty lowers the loss at beta = 1.55 at least 100 times
    where: &top { shift_id: scale(beta=1.55), mode: autoregressive, step: 2 }
    times: 0.01
    <<: *penalty
  - claim: The penalty lowers the loss on held-out latents
    where: { shift_type: permute, mode: autoregressive, step: 2 }
    <<: *penalty
  - claim: The penalty lowers mean square's loss at every k
    where: { shift_type: range, mode: autoregressive, step: 2 }
    <<: *penalty
  - claim: In distribution, the penalty costs cot at most 3 times
    where: { task: cot, shift_type: none, mode: autoregressive, step: 2 }
    times: 3
    <<: *penalty
  - claim: In distribution, the penalty costs mean square at most 3 times
    where: { task: mean_square, shift_type: none, mode: autoregressive, step: 2 }
    times: 3
    <<: *penalty
  - claim: Mixup lowers the loss at beta = 1.55
    where: *top
    left: { column: mse, where: { objective: mixup } }
    <<: *penalty
  - claim: The penalty beats mixup at beta = 1.55
    where: *top
    right: { column: mse, where: { objective: mixup } }
    <<: *penalty
  - claim: Being Gevrey (GELU against ReLU) at least halves the loss at beta = 1.55
    rule: below
    where: *top
    left: { column: mse, where: { model.activation: gelu } }
    right: { column: mse, where: { model.activation: relu } }
    times: 0.5
    by: [objective]
  - { claim: bound_repaired holds, rule: below, each: true, right: { column: bound_repaired } }
  - { claim: bound_residual holds, rule: below, each: true, right: { column: bound_residual } }
