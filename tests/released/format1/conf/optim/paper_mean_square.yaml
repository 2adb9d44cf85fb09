# The authors' mean-square optimiser. With trainer.batch_size=32 trainer.max_steps=312500, the
# shares below are their 1,000 steps of warm-up and their cosine over 62,500 steps.
defaults: [adamw, _self_]

lr: 1e-2
betas: [0.9, 0.999]
weight_decay: 0.01
warmup: 0.0032
schedule: cosine
decay: 0.2
