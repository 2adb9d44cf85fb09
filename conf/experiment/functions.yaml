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
  relu_net: [task=relu_net]
  tree: [task=tree]
  quadratic: [task=quadratic]

figures:
  - name: functions
    title: Loss against demonstrations
    x: demos
    y: nmse
    yscale: linear
    references: [least_squares, nearest_neighbours, kernel_ridge, lasso]

claims:
  - claim: In distribution, the model beats nearest neighbours
    right: { column: nmse, where: { predictor: nearest_neighbours } }
    <<: &unshifted
      rule: below
      where: { shift_type: none, mode: autoregressive }
      left: { column: nmse, where: { predictor: model } }
  - claim: In distribution, it beats boosting
    right: { column: nmse, where: { predictor: boosting } }
    <<: *unshifted
  - claim: Under every shift, it beats nearest neighbours
    where: { shift_type: [input_scale, skew, label_noise], mode: autoregressive }
    right: { column: nmse, where: { predictor: nearest_neighbours } }
    <<: *unshifted
  - claim: On sparse functions it beats least squares with three and with four demonstrations
    rule: below
    table: by_demo
    where: { task: sparse, shift_type: none, demos: [3, 4] }
    left: { column: nmse, where: { predictor: model } }
    right: { column: nmse, where: { predictor: least_squares } }
