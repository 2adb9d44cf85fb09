# Any other key goes on to every job, and may be a list: `python sweep.py beta=1.2,1.5 seed=0,1`.
defaults:
  - _self_
  - experiment: none

name: null # the experiment's
only: null # the name of one part of the experiment
out: runs
dry_run: false
report_only: false
