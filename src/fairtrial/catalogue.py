"""What is built in. Each name is also that of its module, which is imported only when used."""

TRACKS = {
    "tabular": "Friedman #1 regression; MSE, lower is better",
    "vision": "scikit-learn's 8x8 handwritten digits; accuracy, higher is better",
    "sequence": "MNIST-1D; accuracy, higher is better",
    "dynamics": "the next state of a damped, driven pendulum; MSE, lower is better",
}
MODELS = {
    "mlp_tiny": "two hidden layers of 64",
    "cnn_small": "two convolutions, over an image or a sequence",
    "rnn_small": "a GRU of 32 units",
    "transformer_tiny": "one encoder layer of width 32, with two heads",
}
IDEAS: dict[str, str] = {}
