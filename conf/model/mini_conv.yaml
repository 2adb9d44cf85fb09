# A short convolution joins each symbol to its neighbours, which attention alone is slow to learn.
defaults: [mini, _self_]

name: mini_conv
positions: none
conv: 2
