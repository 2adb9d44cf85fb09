# The authors' cot optimiser. It goes with trainer.batch_size=384 trainer.max_steps=6000.
defaults: [adamw, _self_]

lr: 5e-5
betas: [0.9, 0.999]
weight_decay: 0.01
warmup: 0
decay: 1
