# What Hydra's launchers see. Jobs are composed and checked beforehand, so each is just a number.
job: null

hydra:
  output_subdir: null
  sweep:
    subdir: ""
  job:
    name: gevrey-ood
    chdir: false

defaults:
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
