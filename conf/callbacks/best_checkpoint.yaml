best:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: val_mse
  filename: best
  dirpath: null # checkpoints/ in the run's folder
  enable_version_counter: false
