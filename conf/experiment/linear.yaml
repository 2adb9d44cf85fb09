# In-context linear regression (Garg et al. 2022): loss against demonstrations under each shift.
name: linear
overrides: ["seed=0,1,2,3,4", task=linear, eval.figures=false, figure.width=6.75]
parts:
  fresh: ["shift=input_scale,weight_scale,skew,subspace,orthant,label_noise"]
  pool: [shift=new_tasks, task.n_tasks=32]

figures:
  - name: linear
    title: Linear regression under each shift
    where:
      task.n_tasks: null
      shift_id:
        - none
        - input_scale(factor=0.333)
        - input_scale(factor=3.0)
        - weight_scale(factor=3.0)
        - skew(power=1.0)
        - subspace(share=0.5)
        - orthant(share=1.0)
        - label_noise(std=0.5)
    <<: &against_demonstrations
      x: demos
      y: nmse
      yscale: linear
      references: [least_squares, ridge, nearest_neighbours, averaging, memoriser]
  - name: new_tasks
    title: Trained on a pool of 32 tasks
    where: { task.n_tasks: 32, shift_id: [none, new_tasks(share=1.0)] }
    <<: *against_demonstrations

claims:
  - claim: In distribution, nmse is at most 0.02 at the last demonstration, for each seed
    rule: below
    each: true
    where: { task.n_tasks: null, shift_type: none, mode: autoregressive }
    left: { column: nmse }
    right: { value: 0.02 }
  - claim: In distribution, the model beats nearest neighbours
    where: { task.n_tasks: null, shift_type: none, mode: autoregressive }
    <<: &beats
      rule: below
      left: { column: mse, where: { predictor: model } }
      right: { column: mse, where: { predictor: nearest_neighbours } }
  - claim: Under every shift, the model beats nearest neighbours
    where: &shifted
      shift_type: [input_scale, weight_scale, skew, subspace, orthant, label_noise, new_tasks]
      mode: autoregressive
    <<: *beats
  - claim: Under every shift, the model beats averaging
    where: *shifted
    right: { column: mse, where: { predictor: averaging } }
    <<: *beats
  - claim: Under every shift, the model is within 10 times ridge's loss
    where: *shifted
    right: { column: mse, where: { predictor: ridge } }
    times: 10
    <<: *beats
  - claim: With noisy labels and as many demonstrations as dimensions, it beats least squares
    table: by_demo
    where: { shift_id: label_noise(std=0.5), demos: 5 }
    right: { column: mse, where: { predictor: least_squares } }
    <<: *beats
  - claim: Inputs times 3 hurt more than weights times 3
    rule: below
    where: { shift_value: 3, mode: autoregressive }
    left: { column: nmse, where: { shift_type: weight_scale } }
    right: { column: nmse, where: { shift_type: input_scale } }
    by: [series]
  - { claim: bound_residual holds, rule: below, each: true, right: { column: bound_residual } }
