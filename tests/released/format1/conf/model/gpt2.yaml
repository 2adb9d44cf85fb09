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
