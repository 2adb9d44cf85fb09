# The paper's figures from two seeds and shorter trainings.
defaults: [paper, _self_]

name: quick
overrides: ["seed=0,1", trainer.max_steps=700, eval.figures=false]
