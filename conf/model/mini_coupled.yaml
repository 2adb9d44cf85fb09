# The task numbers the positions.
defaults: [mini, _self_]

name: mini_coupled
positions: coupled
