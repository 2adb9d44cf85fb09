# `stored_run` is the config.yaml of `run`, over today's defaults for any key that it lacks.
defaults:
  - stored_run
  - _self_
  - shift: null
  - trainer: null
  - logger: null
  - measure: null
  - adapt: null

run: null

hydra:
  help:
    header: |
      Evaluate a stored run, such as: run=runs/cot-1a2b3c4d beta=1.2
      It takes shift, beta, k, trainer, logger, measure, adapt, and their keys, and the eval. keys.
