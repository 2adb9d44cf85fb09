# Does the hull explain the loss better than W1, and where does GPT-2 lose the answer?
# Its models are those of `paper` and `linear`, so it reuses any that are stored.
name: explanation
overrides:
  - seed=0,1,2,3,4
  - measure=probes
  - eval.hull=true
  - eval.figures=false
  - eval.bounds=false
  - eval.smoothness=false
  - eval.forecast=false
parts:
  cot: [task=cot, "shift=scale,permute"]
  mean_square: [task=mean_square, shift=range]
  linear: [task=linear, "shift=input_scale,weight_scale,skew,subspace,orthant,label_noise"]

figures:
  - { name: hull_cot, title: Chain of thought, x: hull_distance, where: { task: cot } }
  - { name: hull_mean_square, title: Mean square, x: hull_distance, where: { task: mean_square } }
  - { name: hull_linear, title: Linear regression, x: hull_distance, where: { task: linear } }
  - name: readouts
    title: A new read-out of each layer, fitted under the shift
    table: probes
    where: { task: cot, shift_id: [none, scale(beta=0.45), scale(beta=1.55)] }
    x: activation
    y: readout_loss
    yscale: log
    panels: task

claims:
  - claim: On cot, the hull predicts the loss better than W1
    where: { task: cot, mode: autoregressive, step: last }
    <<: &better_than_w1 { rule: follows, along: hull_distance, right: { column: w1_upper }, by: [task] }
  - claim: On mean square, it does too
    where: { task: mean_square, mode: autoregressive, step: last }
    <<: *better_than_w1
  - claim: On linear regression, it does too
    where: { task: linear, mode: autoregressive, step: last }
    <<: *better_than_w1
  - claim: At beta = 1.55 each block still holds the answer. A new read-out has under a tenth of the model's loss
    rule: below
    table: probes
    where: { shift_id: scale(beta=1.55), activation: [block1, block2] }
    left: { column: readout_loss }
    right: { column: model_loss }
    times: 0.1
    by: [activation]
