# Rotary positions, RMS norm and a gated MLP.
defaults: [gpt2, _self_]

name: llama
backbone: llama
heads: 4
mlp_ratio: 3
activation: silu
