"""The perceptron, with its mistake bound."""
