_target_: sines.Sines
dim: 3
n_demos: 15
