_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null # the run's folder
name: tensorboard
default_hp_metric: false
