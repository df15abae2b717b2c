"""Applies nnU-Net's trained models as they are: `python -m tilewise.nnunet --help`."""
