# @package _global_
# Every command loads this, whatever its primary config, so that Hydra writes nothing outside `out`.
defaults:
  - override /hydra/sweeper: grid
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

hydra:
  run:
    dir: .
  sweep: # for another sweeper, such as Optuna's
    dir: ${expanduser:${out}}/searches/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ""
  help:
    footer: |
      -m runs each combination of key=a,b lists, and --config-dir DIR adds your own YAML and Python.
      --hydra-help lists the other flags.
