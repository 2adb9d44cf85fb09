# Which positions and mixers carry over to longer chains than training had?
name: length
overrides:
  - seed=0,1,2
  - shift=length
  - shift.factor=0.5,1,1.5,2,3,4
  - eval.n=512
  - eval.figures=false
  - eval.forecast=false
  - eval.by_demo=false
  - figure.width=5.5
parts:
  compose_coupled: [task=compose, model=mini_coupled]
  compose_learned: [task=compose, model=mini, model.max_length=96]
  compose_positions: [task=compose, model=mini, "model.positions=rotary,alibi,none"]
  compose_mixers: [task=compose, model=mini_conv, "model.mixer=attention,linear_attention,gru"]
  recall_learned: [task=recall, model=mini_conv, "model.positions=learned,coupled", model.max_length=193]
  recall_positions: [task=recall, model=mini_conv, "model.positions=rotary,alibi"]
  recall_mixers: [task=recall, model=mini_conv, "model.mixer=attention,linear_attention,gru"]
  recall_alone: [task=recall, model=mini, model.positions=rotary]

figures:
  - name: length_positions
    title: Compose against length, by positions
    where: { shift_type: length, model.mixer: attention, model: [mini, mini_coupled], task: compose }
    lines: model.positions
    <<: &against_length
      xlabel: length over the longest in training
      y: exact_match
      references: false
  - name: length_mixers
    title: Accuracy against length, by mixer, with a convolution and no positions
    where: { shift_type: length, model: mini_conv, model.positions: none }
    lines: model.mixer
    panels: task
    <<: *against_length
  - name: length_recall
    title: Recall against length, by positions, with a convolution
    where: { shift_type: length, model.mixer: attention, model: mini_conv, task: recall }
    lines: model.positions
    <<: *against_length

claims:
  - claim: Coupled positions compose twice as many steps better than learned ones
    left: { column: accuracy, where: { model.positions: learned } }
    <<: &below_coupled
      rule: below
      where: { task: compose, shift_id: length(factor=2), mode: autoregressive, step: last }
      right: { column: accuracy, where: { model.positions: coupled } }
      by: [task]
  - claim: And better than rotary ones
    left: { column: accuracy, where: { model.positions: rotary } }
    <<: *below_coupled
  - claim: With coupled positions, accuracy at four times the length is within a tenth of the trained length's
    rule: equal
    factor: 1.1
    where: { task: compose, mode: autoregressive, step: last, model.positions: coupled }
    left: { column: accuracy, where: { shift_id: length(factor=4) } }
    right: { column: accuracy, where: { shift_type: none } }
    by: [task]
  - claim: Attention with a convolution recalls as well at four times the length, whatever its positions
    rule: equal
    factor: 1.1
    where: { task: recall, mode: autoregressive, model: mini_conv, model.mixer: attention }
    left: { column: accuracy, where: { shift_id: length(factor=4) } }
    right: { column: accuracy, where: { shift_type: none } }
    by: [model.positions]
  - claim: Recall needs the convolution. With it, attention is over twice as accurate
    rule: below
    times: 0.5
    where: { task: recall, shift_type: none, mode: autoregressive, model.positions: rotary }
    left: { column: accuracy, where: { model: mini } }
    right: { column: accuracy, where: { model: mini_conv } }
    by: [task]
