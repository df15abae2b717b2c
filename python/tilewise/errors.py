"""The errors of the Python package. The engine has `InputError`."""


class UnsupportedError(NotImplementedError):
    """A PyTorch module does things that Tilewise cannot. The message lists them all."""
