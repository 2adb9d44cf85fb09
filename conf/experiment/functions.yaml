# Garg et al.'s other function classes: the loss against demonstrations, under three shifts.
name: functions
overrides:
  - seed=0,1,2
  - shift=input_scale,skew,label_noise
  - shift.grid=[]
  - eval.figures=false
  - eval.distance=false
  - eval.hull=false
  - eval.bounds=false
  - eval.smoothness=false
  - eval.forecast=false
  - figure.width=6.75
parts:
  sparse: [task=sparse]
  sparse_smallest: [task=sparse, task.dim=2, task.nonzero=1, task.n_demos=1, trainer.batch_size=512, shift=none, eval.n=16384]
  relu_net: [task=relu_net]
  tree: [task=tree]
  quadratic: [task=quadratic]

figures:
  - name: functions
    title: Loss against demonstrations
    where: { task.dim: 5 }
    x: demos
    lines: model
    y: nmse
    yscale: linear
    references: [least_squares, nearest_neighbours, kernel_ridge, lasso]

claims:
  - claim: In distribution, the model beats nearest neighbours
    right: { column: nmse, where: { predictor: nearest_neighbours } }
    <<: &unshifted
      rule: below
      where: { task.dim: 5, shift_type: none, mode: autoregressive }
      left: { column: nmse, where: { predictor: model } }
  - claim: In distribution, it beats boosting
    right: { column: nmse, where: { predictor: boosting } }
    <<: *unshifted
  - claim: Under every shift, it beats nearest neighbours
    where: { shift_type: [input_scale, skew, label_noise], mode: autoregressive }
    right: { column: nmse, where: { predictor: nearest_neighbours } }
    <<: *unshifted
  - claim: On sparse functions of two dimensions, it beats least squares with one demonstration
    where: { task.dim: 2, shift_type: none, mode: autoregressive }
    right: { column: nmse, where: { predictor: least_squares } }
    <<: *unshifted
  - claim: So it does in five dimensions, with three and with four
    rule: below
    table: by_demo
    where: { task: sparse, task.dim: 5, shift_type: none, demos: [3, 4] }
    left: { column: nmse, where: { predictor: model } }
    right: { column: nmse, where: { predictor: least_squares } }
