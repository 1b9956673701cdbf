hidden: [10, 20, 8]
activation: leaky_relu # or relu, tanh
dropout: 0.0
scale_inputs: false # learn a factor for each input, so that useless ones fade
