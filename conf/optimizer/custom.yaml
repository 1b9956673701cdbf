# Any torch optimizer. It is called with the parameters, lr and each +optimizer.KEY that you add.
_target_: null
lr: 0.0001
