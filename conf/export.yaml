# Chains of any task and shift, written to `path`.
defaults: [train, _self_]

path: ???
n: 1000
overwrite: false
