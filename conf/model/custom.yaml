# An nn.Module of your own. It is called with inputs, outputs and each +model.KEY that you add.
_target_: null
