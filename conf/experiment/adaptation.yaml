# Every remedy side by side: three that train again, and the adapters on the plain model.
name: adaptation
overrides:
  - seed=0,1,2
  - eval.n=1024
  - eval.by_demo=false
  - eval.figures=false
  - eval.distance=false
  - eval.hull=false
  - eval.bounds=false
  - eval.smoothness=false
  - eval.forecast=false
  - figure.width=5.5
parts:
  cot: [task=cot, &betas "beta=0.45,1.22,1.55,2.5", "adapt=[residual,finetune]"]
  cot_curvature: [task=cot, *betas, objective=curvature]
  cot_normfree: [task=cot, *betas, model=normfree]
  # Each mixture is tested inside the range that it trains on, and beyond it.
  cot_mixture:
    [task=cot, *betas, train_shift=scale, "train_shift.grid=[0.6,0.8,1.3,1.7]", train_shift.weight=0.8]
  mean_square: [task=mean_square, &ks "k=0,5", adapt=finetune, adapt.labels=true, measure=labels]
  mean_square_curvature: [task=mean_square, *ks, objective=curvature]
  mean_square_normfree: [task=mean_square, *ks, model=normfree]
  mean_square_mixture: [task=mean_square, *ks, train_shift=range, "train_shift.grid=[1,2]"]
  linear: [task=linear, &factors "shift.factor=0.333,2,3,6", "adapt=[residual,rescale,finetune]"]
  linear_curvature: [task=linear, *factors, objective=curvature]
  linear_normfree: [task=linear, *factors, model=normfree, model.layers=3]
  linear_mixture:
    [task=linear, *factors, train_shift=input_scale, "train_shift.grid=[0.4,2.5]", train_shift.weight=0.667]

figures:
  - name: adaptation
    title: Remedies for chain of thought
    where: { task: cot, shift_type: scale }
    <<: &one_panel { panels: task, references: [nearest_demo] }
  - name: adaptation_mean_square
    title: Remedies for mean square
    where: { task: mean_square, shift_type: range }
    <<: *one_panel
    references: [constant]
  - name: adaptation_linear
    title: Remedies for linear regression on scaled inputs
    where: { task: linear, shift_type: input_scale }
    y: nmse
    xscale: log
    <<: *one_panel
    references: [nearest_neighbours]
  - name: labelled_prompts
    title: Mean square at k = 5, after tuning on labelled prompts
    table: labels
    where: { shift_id: range(k=5) }
    x: prompts
    y: loss
    xscale: log
    yscale: log

claims:
  - claim: On cot at beta = 1.55, residual lowers the loss 1,000 times
    times: 0.001
    right: { column: mse, where: { predictor: model } }
    <<: &residual
      rule: below
      where: { shift_id: scale(beta=1.55), mode: autoregressive, step: 2, model: gpt2, objective: mse, train_shift: none }
      left: { column: mse, where: { predictor: model+residual } }
      by: [task]
  - claim: There it beats nearest_demo
    right: { column: mse, where: { predictor: nearest_demo } }
    <<: *residual
  - claim: There it has under half the loss of its control, which has no model
    times: 0.5
    right: { column: mse, where: { predictor: local_linear } }
    <<: *residual
  - claim: With rescale, linear regression on scaled inputs stays within 1.2 times the model's nmse in distribution
    rule: below
    times: 1.2
    where: { task: linear, mode: autoregressive, model: gpt2_deep, objective: mse, train_shift: none }
    left: { column: nmse, where: { predictor: model+rescale, shift_id: input_scale(factor=3) } }
    right: { column: nmse, where: { predictor: model, shift_type: none } }
    by: [task]
  - claim: Tuning on a shift at most doubles the loss in distribution
    rule: below
    times: 2
    where: { task: cot, mode: autoregressive, step: 2, model: gpt2, objective: mse, train_shift: none }
    left: { column: unshifted_loss, where: { predictor: model+finetune, shift_id: scale(beta=1.55) } }
    right: { column: mse, where: { predictor: model, shift_type: none } }
    by: [task]
  - claim: On cot, training on beta from 0.6 to 1.7 lowers the loss at 1.55 a hundred times
    rule: below
    times: 0.01
    where: { shift_id: scale(beta=1.55), predictor: model, mode: autoregressive, step: 2, model: gpt2, objective: mse }
    left: { column: mse, where: { train_shift: scale } }
    right: { column: mse, where: { train_shift: none } }
    by: [task]
  - claim: Beyond that range, at beta = 2.5, its loss is over 30 times that at 1.55
    rule: below
    times: 0.0333
    where: { train_shift: scale, predictor: model, mode: autoregressive, step: 2 }
    left: { column: mse, where: { shift_id: scale(beta=1.55) } }
    right: { column: mse, where: { shift_id: scale(beta=2.5) } }
    by: [task]
  - claim: On linear regression, training on inputs times 0.4 to 2.5 halves the nmse at 3 times
    rule: below
    times: 0.5
    where: { shift_id: input_scale(factor=3), predictor: model, mode: autoregressive, model: gpt2_deep, objective: mse }
    left: { column: nmse, where: { train_shift: input_scale } }
    right: { column: nmse, where: { train_shift: none } }
    by: [task]
  - claim: At 6 times, its nmse is over 3 times that inside its range, at 2 times
    rule: below
    times: 0.333
    where: { train_shift: input_scale, predictor: model, mode: autoregressive }
    left: { column: nmse, where: { shift_id: input_scale(factor=2) } }
    right: { column: nmse, where: { shift_id: input_scale(factor=6) } }
    by: [task]
