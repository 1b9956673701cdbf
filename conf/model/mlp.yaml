hidden: [10, 20, 8]
activation: leaky_relu # or relu, tanh
dropout: 0.0
