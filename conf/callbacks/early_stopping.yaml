stop:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val_mse
  patience: 5 # validations
