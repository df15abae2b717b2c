"""Spectral layers transform only the modes that they keep."""

import itertools

import pytest
import torch
from torch import fft, nn

import tilewise as tw
from compiled import Does, assert_same, gradients

SHAPE, AXES = (2, 3, 24, 25, 26), (2, 3, 4)


def _mixed(self, modes):
    return torch.einsum("bixyz,ioxyz->boxyz", modes, self.weights)


def _corners(self, x):
    spectrum = fft.rfftn(x, dim=AXES)
    kept = torch.zeros_like(spectrum)
    for corner in itertools.product([slice(4), slice(-4, None)], repeat=2):
        kept[..., *corner, :3] = _mixed(self, spectrum[..., *corner, :3])
    return fft.irfftn(kept, x.shape[2:])


def _centred(self, x, norm="forward", size=SHAPE[2:]):
    spectrum = fft.fftshift(fft.rfftn(x, dim=AXES, norm=norm), (2, 3))
    kept = spectrum.new_zeros(spectrum.shape)
    kept[..., 10:14, 10:14, :3] = _mixed(self, spectrum[..., 10:14, 10:14, :3])
    return fft.irfftn(fft.ifftshift(kept, (2, 3)), size, norm=norm)


def _complex(self, x):
    spectrum = fft.fftn(x * (1 + 2j), dim=AXES, norm="ortho")
    kept = torch.zeros_like(spectrum)
    kept[..., -4:, 1:5, 12:15] = _mixed(self, spectrum[..., 2:6, -4:, :3])
    return fft.ifftn(kept, dim=AXES).abs()


def _up_to_half_the_length(_self, x):
    spectrum = fft.rfft(x)
    return fft.irfft(torch.cat([torch.zeros_like(spectrum[..., :11]), spectrum[..., 11:] * 1j], -1))


def _masked_in_place(_self, x):
    spectrum = fft.rfft2(x)
    spectrum[..., 3:-3, :] = 0
    spectrum[:, :1] = 0
    return fft.irfft2(spectrum[..., :4], (25, 31))


FORMS = {
    "corners": _corners,
    "centred": _centred,
    "to another resolution": lambda self, x: _centred(self, x, "ortho", (30, 20, 33)),
    "complex": _complex,
    "up to half the length": _up_to_half_the_length,
    "masked in place": _masked_in_place,
    "a slice and the whole": lambda _, x: (z := fft.fft(x))[1:, ..., 3:5].real.sum() * z.imag,
    "a strided slice": lambda _, x: fft.ifft2(fft.fft2(x)[..., 1:9:2, :5]).real,
}


def layer(form):
    torch.manual_seed(0)
    return Does(form, weights=nn.Parameter(torch.randn(3, 3, 4, 4, 3, dtype=torch.cfloat)))


def values_and_gradients(module):
    x = torch.randn(SHAPE, requires_grad=True)
    y = module(x)
    y.square().mean().backward()
    scaled = (one / one.abs().max() for one in (y, x.grad))
    with torch.no_grad():
        return *scaled, gradients(module), module(x) / y.abs().max()


@pytest.mark.parametrize("name", FORMS)
def test_it_is_pytorchs(name):
    assert_same(values_and_gradients, layer(FORMS[name]))


@pytest.mark.parametrize("form", [_corners, _centred])
def test_no_whole_spectrum_exists(form):
    x = torch.randn(SHAPE)
    with torch.no_grad():
        assert tw.plan(layer(form), x).bytes_per_rank < 2.5 * x.nbytes


def test_it_is_the_same_under_a_split():
    found = [
        values_and_gradients(tw.compile(layer(_centred), **settings))
        for settings in ({}, {"split": {"depth": 2, "width": 2}})
    ]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_complex_weights_are_read_anew_on_each_call():
    def train(module):
        optimizer = torch.optim.SGD(module.parameters(), 0.5)
        for _ in range(3):
            loss = module(torch.randn(SHAPE)).square().mean() * 100
            yield torch.autograd.grad(loss, module.weights, create_graph=True)[0]
            loss.backward()
            optimizer.step()
            module.weights.data = module.weights.data.conj().resolve_conj()

    with pytest.warns(tw.Notice, match="create_graph"):
        assert_same(train, layer(_centred))
