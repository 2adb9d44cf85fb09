# The paper's three figures and its claims, with the default model.
name: paper
overrides: ["seed=0,1,2,3,4", eval.hull=true]

# Each part is a grid of overrides. One that does not name its shift's key takes shift.grid.
parts:
  range: [task=mean_square, shift=range]
  permute: [task=cot, shift=permute, "alpha=0.0526,0.1111,0.25,0.4286,0.6667,1"]
  scale: [task=cot, shift=scale]

figures:
  - name: figure1_range
    title: "Figure 1. Mean square under a range shift"
    xlabel: k
    where: { shift_type: range }
    references: false
    steps: [2]
    modes: [autoregressive]
  - name: figure2_permute
    title: "Figure 2. Chain of thought on held-out latents"
    xlabel: α (held out / kept)
    where: { shift_type: permute }
    references: false
  - name: figure3_scale
    title: "Figure 3. Chain of thought on scaled latents"
    xlabel: "|β − 1|"
    where: { shift_type: scale }
    references: false
    x: shift_size

claims:
  - claim: Fresh in-distribution loss equals training loss (within a factor of 1.5)
    rule: equal
    where: { task: cot, mode: teacher_forced }
    left: { column: mse, where: { shift_type: none } }
    right: { column: mse, where: { shift_type: train } }
    by: [task, series, variant, step]
  - claim: Loss grows with k
    rule: increasing
    where: { shift_type: range, mode: autoregressive, step: 2 }
  - claim: Loss grows with alpha
    rule: increasing
    where: { shift_type: permute, mode: teacher_forced }
  - claim: Loss grows with abs(beta - 1)
    rule: increasing
    where: { shift_type: scale, mode: teacher_forced }
    by: [task, series, shift_side, step]
  - claim: Beta above 1 hurts more than beta below 1
    rule: below
    where: { shift_type: scale, mode: teacher_forced }
    left: { column: mse, where: { shift_side: beta < 1 } }
    right: { column: mse, where: { shift_side: beta > 1 } }
    by: [task, series, shift_size, step]
  - claim: Under shift, step 2 is worse than step 1
    rule: below
    where: { shift_type: [permute, scale], mode: teacher_forced }
    left: { column: mse, where: { step: 1 } }
    right: { column: mse, where: { step: 2 } }
    by: [task, series, shift_id]
  - claim: The paper's range distance is an upper bound (in L1)
    rule: below
    each: true
    where: { shift_type: range, mode: autoregressive, step: 1 }
    left: { column: l1_upper, lower: l1_lower }
    right: { column: w1_paper }
    by: [series, shift_id]
  - claim: The paper's permutation distance is an upper bound
    rule: below
    each: true
    where: { shift_type: permute, mode: autoregressive, step: 1 }
    left: { column: w1_upper, lower: w1_lower }
    right: { column: w1_paper }
    by: [series, shift_id]
  - claim: The paper's scaling distance is an upper bound
    rule: below
    each: true
    where: { shift_type: scale, mode: autoregressive, step: 1 }
    left: { column: w1_upper, lower: w1_lower }
    right: { column: w1_paper }
    by: [series, shift_id]
  - claim: Loss lies under the paper's curves
    rule: below
    each: true
    right: { column: bound_paper }
  - claim: The paper's distances are below 1, where its theorem is meant to apply
    rule: below
    each: true
    where: { mode: autoregressive, step: 1 }
    left: { column: w1_paper }
    right: { value: 1 }
    by: [task, series, shift_id]
  - claim: The model is Gevrey (on nine segments in ten)
    rule: below
    each: true
    table: smoothness
    left: { column: share_not_shown, lower: share_not_gevrey }
    right: { value: rough_share }
    by: [task, series, step]
  - claim: bound_repaired holds
    rule: below
    each: true
    right: { column: bound_repaired }
  - claim: bound_residual holds
    rule: below
    each: true
    right: { column: bound_residual }
  - claim: Over held-out splits, the loss follows the distance to the hull (rank correlation 0.75 or more)
    rule: follows
    where: { shift_type: permute, mode: autoregressive, step: 2 }
    along: hull_distance
    right: { value: 0.75 }
    by: [task, series]
