"""Modules for losses on spectra."""

from tilewise.lbann.contrib.modules.fftshift import FFTShift
from tilewise.lbann.contrib.modules.radial_profile import RadialProfile

__all__ = ["FFTShift", "RadialProfile"]
