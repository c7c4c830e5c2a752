"""The histogram loss in Triton."""

from gradops.ops.histogram.loss.gpu.backward import fitted_curvature, fitted_gradient
from gradops.ops.histogram.loss.gpu.forward import fitted_loss

__all__ = ["fitted_curvature", "fitted_gradient", "fitted_loss"]
