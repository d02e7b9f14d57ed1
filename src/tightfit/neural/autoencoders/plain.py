"""The plain autoencoder."""

from tightfit.neural.autoencoders.estimator import EncoderDecoder


class Autoencoder(EncoderDecoder):
    """A network that squeezes rows through `n_components` numbers, with least squared error.

    Fitting needs the extra `neural`. The parameters not listed are those of `MLPClassifier`.

    Parameters
    ----------
    n_components : int, default 2
    hidden_layer_sizes : sequence of int, default (256, 64)
        The encoder's, which the decoder mirrors. With none the model is linear, and finds PCA's
        subspace.
    standardize : bool, default False
        Give each column a variance of 1. Otherwise all are centred and share one scale.
    learning_rate_init : float or "auto", default "auto"
        Adam's first rate, which is divided by 5 whenever the loss levels off.
    max_iter : int, default 200
        The most epochs.

    Attributes
    ----------
    coefs_, intercepts_ : the encoder's layers and then the decoder's
    offset_, scale_ : the network sees (X − offset_) / scale_, and 0 for a constant column
    loss_curve_ : each epoch's training loss, about the share of the variance that is missed
    gradient_norms_ : array of shape (epochs, layers)
    certificate_ : an estimate of the mean squared reconstruction error
    """
