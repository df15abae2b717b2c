"""The name of the cluster."""

import re
import socket


def system() -> str:
    """The host's name without its domain and its number."""
    return re.sub(r"\d+", "", socket.gethostname().partition(".")[0])
