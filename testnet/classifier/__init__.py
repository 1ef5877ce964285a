"""``fitcnet``: train, cross-validate and test a classification network on a table."""

from testnet.classifier.compact import CompactClassificationNeuralNetwork
from testnet.classifier.model import ClassificationNeuralNetwork, fitcnet, loadmodel
from testnet.classifier.partitioned import ClassificationPartitionedModel

__all__ = [
    "ClassificationNeuralNetwork",
    "ClassificationPartitionedModel",
    "CompactClassificationNeuralNetwork",
    "fitcnet",
    "loadmodel",
]
