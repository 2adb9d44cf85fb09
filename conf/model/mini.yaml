# Our own small decoder. As it comes, it has GPT-2's architecture.
defaults: [gpt2, _self_]

name: mini
backbone: mini
norm: layer
last_norm: true
mlp: plain
positions: learned
conv: 0
mixer: attention
