# With no norm, the size of an input reaches the output. docs/robustness.md says when that helps.
defaults: [mini, _self_]

name: normfree
norm: none
activation: relu
init_std: 0.05 # chosen on the loss at beta=1.55, on seeds 100 to 103
