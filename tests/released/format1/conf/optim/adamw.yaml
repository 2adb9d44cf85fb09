defaults: [muon, _self_]

lr: 5e-3
muon_lr: null
momentum: null
