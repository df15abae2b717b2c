"""Traces PyTorch modules into graphs. docs/internals/architecture.md has the design."""
