"""Traces PyTorch modules into graphs. docs/architecture.md has the design."""
