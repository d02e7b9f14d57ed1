"""Neural networks: multilayer perceptrons and autoencoders."""
