# What stops a transformer from extrapolating? Each arm but GPT-2 is `normfree` with its switches moved.
name: extrapolation
overrides:
  - seed=0,1,2
  - model=normfree
  - eval.figures=false
  - eval.distance=false
  - eval.hull=false
  - eval.bounds=false
  - eval.smoothness=false
  - eval.forecast=false
  - figure.width=5.5
parts:
  cot: [task=cot, &betas "beta=0.45,0.78,1.05,1.22,1.55,2.2,3", &norms "model.norm=layer,none", &mlps "model.mlp=plain,gated,bilinear"]
  cot_gpt2: [task=cot, *betas, model=gpt2]
  cot_last_norm: [task=cot, *betas, model.norm=layer, model.last_norm=false]
  cot_curvature: [task=cot, *betas, objective=curvature]
  mean_square: [task=mean_square, &ks "k=0,2,5,10,20", *norms, *mlps]
  mean_square_gpt2: [task=mean_square, *ks, model=gpt2]
  mean_square_curvature: [task=mean_square, *ks, objective=curvature]
  linear: [task=linear, model.layers=3, *norms, *mlps]
  linear_curvature: [task=linear, model.layers=3, objective=curvature]

figures:
  - name: extrapolation
    title: Chain of thought on scaled latents
    xlabel: β
    where: { task: cot, shift_type: scale, model.mlp: [plain, null], model.last_norm: [null] }
    references: [nearest_demo]
    steps: [2]
    modes: [autoregressive]
  - name: cot_switches
    title: Chain of thought, by norm and MLP
    xlabel: β
    where: { task: cot, shift_type: scale, model: normfree, objective: mse }
    panels: model.mlp
    references: [nearest_demo]
  - name: mean_square_switches
    title: Mean square, by norm and MLP
    where: { task: mean_square, shift_type: range, model: normfree, objective: mse }
    panels: model.mlp
    references: [constant]
  - name: linear_switches
    title: Linear regression on scaled inputs, by norm and MLP
    y: nmse
    xscale: log
    where: { task: linear, shift_type: input_scale, objective: mse }
    panels: model.mlp
    references: [nearest_neighbours]

claims:
  - claim: The norm is the cause. Without it, cot's loss at beta = 1.55 is 100 times lower
    where: { shift_id: scale(beta=1.55), mode: autoregressive, step: 2, model.mlp: plain, objective: mse }
    times: 0.01
    by: [task]
    <<: &without_the_norm
      rule: below
      left: { column: mse, where: { model.norm: none } }
      right: { column: mse, where: { model.norm: layer, model.last_norm: true } }
  - claim: The MLP is not the cause. With the norm, a gated one stays within 3 times of a plain one
    right: { column: mse, where: { model.mlp: gated } }
    <<: &another_mlp
      rule: equal
      factor: 3
      where: { shift_id: [scale(beta=1.55), range(k=5)], mode: autoregressive, step: 2, model.last_norm: true }
      left: { column: mse, where: { model.mlp: plain } }
      by: [task]
  - claim: Nor is it with a bilinear one
    right: { column: mse, where: { model.mlp: bilinear } }
    <<: *another_mlp
  - claim: The last norm alone is the cause. Without it, the loss at beta = 1.55 is within 10 times normfree's
    rule: below
    where: { shift_id: scale(beta=1.55), mode: autoregressive, step: 2, model.mlp: plain, objective: mse }
    left: { column: mse, where: { model.last_norm: false } }
    right: { column: mse, where: { model.norm: none } }
    times: 10
    by: [task]
  - claim: normfree beats nearest_demo at every beta
    where: { shift_type: scale, mode: autoregressive, step: 2, model.norm: none, model.mlp: plain, objective: mse }
    <<: &beats_copying
      rule: below
      left: { column: mse, where: { predictor: model } }
      right: { column: mse, where: { predictor: nearest_demo } }
  - claim: normfree with the curvature penalty beats nearest_demo at every beta
    where: { shift_type: scale, mode: autoregressive, step: 2, objective: curvature }
    <<: *beats_copying
  - claim: Removing the norm never hurts
    where: { shift_type: [none, scale, range, input_scale], mode: autoregressive, objective: mse }
    by: [task, model.mlp, shift_id, step]
    <<: *without_the_norm
  - claim: Removing it does not hurt linear regression with inputs times 3
    where: { shift_id: input_scale(factor=3), mode: autoregressive, objective: mse }
    by: [model.mlp]
    <<: *without_the_norm
