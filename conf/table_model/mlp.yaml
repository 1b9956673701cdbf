# @package model
# What data=table changes about model=mlp.
hidden: [64, 64]
activation: relu
