# The authors' mean-square model, which writes and reads coordinate 0.
defaults: [gpt2, _self_]

name: paper_mean_square
width: 64
layers: 8
heads: 4
activation: gelu_new
init_std: null
io: coordinate
standardise: false
