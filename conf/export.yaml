# Chains of any task and shift, written to `path`.
defaults: [train, _self_]

path: ???
n: 1000
overwrite: false

hydra:
  help:
    header: |
      Write chains to a .csv, .tsv, .npy or .jsonl file, such as: path=chains.csv n=1000 beta=1.5
      They are unshifted, unless a shift or its key is named.
