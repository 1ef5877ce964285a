"""Any model as a network that can be run without touching it."""

from testnet.networks.network import Network, load_network

__all__ = ["Network", "load_network"]
