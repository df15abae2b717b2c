"""Turns the graph that `torch.export` traces into layers. Nothing else imports PyTorch."""
