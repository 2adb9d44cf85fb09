# For a GPU.
defaults: [gpt2, _self_]

name: large
width: 256
layers: 6
heads: 8
init_std: null
