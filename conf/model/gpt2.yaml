# Trains in well under a minute on one CPU core.
name: gpt2
backbone: gpt2
width: 32
layers: 2
heads: 2
mlp_ratio: 4
activation: gelu
init_std: 0.1
dropout: 0
io: linear
standardise: true
pretrained: null
options: {}
max_length: null # positions, for chains longer than in training
# The switches of `model=mini`, which no other backbone has.
norm: null
last_norm: null
mlp: null
positions: null
conv: null
mixer: null
