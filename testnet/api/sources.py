"""Open the caller's data for a network."""

from typing import Any

from testnet.core.options import Options
from testnet.datastores.arrays import ArraySource, members
from testnet.datastores.source import Source
from testnet.networks import Network


def open_source(network: Network, data: Any, targets: Any, options: Options) -> Source:
    inputs = network.name_inputs(members(data))
    return ArraySource(inputs, targets, network.expected_formats(list(inputs)), options)
