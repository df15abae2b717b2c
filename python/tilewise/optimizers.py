"""Optimizers, with PyTorch's formulas and defaults."""

from tilewise.settings import Optimizer


class SGD(Optimizer):
    message = "Optimizer.SGD"
    fields = ("learn_rate", "momentum", "nesterov")

    def __init__(self, lr: float = 1e-3, momentum: float = 0, nesterov: bool = False) -> None:
        self.learn_rate = lr
        self.momentum = momentum
        self.nesterov = nesterov


class Adam(Optimizer):
    message = "Optimizer.Adam"
    fields = ("learn_rate", "beta1", "beta2", "eps", "eps_after_correction", "adamw_weight_decay")

    def __init__(
        self, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        self.learn_rate = lr
        self.beta1, self.beta2 = betas
        self.eps = eps
        self.eps_after_correction = True
        self.adamw_weight_decay = 0.0


class AdamW(Adam):
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(lr, betas, eps)
        self.adamw_weight_decay = weight_decay


class RMSprop(Optimizer):
    message = "Optimizer.RMSprop"
    fields = ("learn_rate", "decay_rate", "eps")

    def __init__(self, lr: float = 1e-2, alpha: float = 0.99, eps: float = 1e-8) -> None:
        self.learn_rate = lr
        self.decay_rate = alpha
        self.eps = eps


class Adagrad(Optimizer):
    message = "Optimizer.AdaGrad"
    fields = ("learn_rate", "eps")

    def __init__(self, lr: float = 1e-2, eps: float = 1e-10) -> None:
        self.learn_rate = lr
        self.eps = eps


class Frozen(Optimizer):
    """For weights that are not trained."""

    message = "Optimizer.NoOptimizer"
