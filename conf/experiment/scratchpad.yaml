# Do the steps before the last one help? The two arms are compared on their final answers.
name: scratchpad
overrides:
  - seed=0,1,2
  - task.scratchpad=true,false
  - eval.n=1024
  - eval.figures=false
  - eval.distance=false
  - eval.hull=false
  - eval.bounds=false
  - eval.smoothness=false
  - eval.forecast=false
  - eval.by_demo=false
  - figure.width=5.5
parts:
  cot_scale: [task=cot, &room model.max_length=128, "beta=0.45,0.78,1.22,1.55"]
  cot_permute: [task=cot, *room, shift=permute]
  cot_drift: [task=cot, *room, shift=drift]
  cot_length: [task=cot, *room, shift=length, "shift.factor=0.5,1.5,2"]
  compose_length: [task=compose, shift=length, "shift.factor=0.25,0.5,1,1.5,2"]
  compose_corrupt: [task=compose, shift=corrupt]
  compose_unseen: [task=compose, shift=unseen_pairs]

figures:
  - name: scratchpad
    title: The final answer of compose, with and without a scratchpad
    where: { task: compose, shift_type: [length, corrupt, unseen_pairs] }
    y: accuracy
    references: [constant]
    <<: &by_shift { panels: shift_type, lines: task.scratchpad }
  - name: scratchpad_cot
    title: The final answer of cot, with and without a scratchpad
    where: { task: cot, shift_type: [scale, permute, drift, length] }
    references: [nearest_demo]
    <<: *by_shift

claims:
  - claim: On compose, the steps help in distribution
    where: { task: compose, shift_type: none, task.unseen: 0, mode: autoregressive, step: last }
    <<: &more_accurate
      rule: below
      left: { column: accuracy, where: { task.scratchpad: false } }
      right: { column: accuracy, where: { task.scratchpad: true } }
      by: [shift_id]
  - claim: On compose, they help on longer chains
    where: { task: compose, shift_id: [length(factor=1.5), length(factor=2)], mode: autoregressive, step: last }
    <<: *more_accurate
  - claim: On compose, they help on unseen pairs
    where: { shift_type: unseen_pairs, mode: autoregressive, step: last }
    <<: *more_accurate
  - claim: On compose, they help on corrupted prompts
    where: { shift_type: corrupt, mode: autoregressive, step: last }
    <<: *more_accurate
  - claim: On cot, the steps help in distribution
    where: { task: cot, shift_type: none, mode: autoregressive, step: last }
    <<: &lower_loss
      rule: below
      left: { column: mse, where: { task.scratchpad: true } }
      right: { column: mse, where: { task.scratchpad: false } }
      by: [shift_id]
  - claim: On cot, they help on scaled latents
    where: { shift_type: scale, mode: autoregressive, step: last }
    <<: *lower_loss
  - claim: On cot, they help on held-out latents
    where: { shift_type: permute, mode: autoregressive, step: last }
    <<: *lower_loss
  - claim: On cot, they help under drift
    where: { shift_type: drift, mode: autoregressive, step: last }
    <<: *lower_loss
  - claim: On cot, they help at other lengths
    where: { task: cot, shift_type: length, mode: autoregressive, step: last }
    <<: *lower_loss
