"""Test trained PyTorch networks in one call: ``from testnet import testnet``."""

from typing import TYPE_CHECKING

from testnet.core.libraries import lazy_names
from testnet.core.version import VERSION

if TYPE_CHECKING:
    from testnet.api.comparing import compare
    from testnet.api.evaluating import evaluate
    from testnet.api.evaluation import Evaluation
    from testnet.api.predicting import minibatchpredict
    from testnet.api.testing import testnet
    from testnet.classifier import fitcnet, loadmodel
    from testnet.core.errors import TestnetError, TestnetWarning
    from testnet.datastores.files.matlab import loadmat
    from testnet.formats import dlarray, onehotencode, padsequences, scores2label
    from testnet.gates.judging import gate
    from testnet.gates.rules import Rule
    from testnet.networks import Network, load_network

__version__ = VERSION
__all__ = [
    "Evaluation",
    "Network",
    "Rule",
    "TestnetError",
    "TestnetWarning",
    "compare",
    "dlarray",
    "evaluate",
    "fitcnet",
    "gate",
    "load_network",
    "loadmat",
    "loadmodel",
    "minibatchpredict",
    "onehotencode",
    "padsequences",
    "scores2label",
    "testnet",
]

# Names load on first use, so that `import testnet` does not load torch.
_HOMES = {
    "Evaluation": "api.evaluation",
    "Network": "networks",
    "Rule": "gates.rules",
    "TestnetError": "core.errors",
    "TestnetWarning": "core.errors",
    "compare": "api.comparing",
    "dlarray": "formats",
    "evaluate": "api.evaluating",
    "fitcnet": "classifier",
    "gate": "gates.judging",
    "load_network": "networks",
    "loadmat": "datastores.files.matlab",
    "loadmodel": "classifier",
    "minibatchpredict": "api.predicting",
    "onehotencode": "formats",
    "padsequences": "formats",
    "scores2label": "formats",
    "testnet": "api.testing",
}


__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
