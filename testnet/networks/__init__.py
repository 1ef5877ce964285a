"""Any model as a network that can be run without touching it."""

from testnet.networks.network import Network

__all__ = ["Network"]
