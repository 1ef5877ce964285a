"""A gate on CIFAR-10, from the root of the clone. The data and the weights are in ../shared/data.

testnet run benchmarks.models:ResNet20 examples.gate:cifar --checkpoint OLD --save old.testnet
testnet run benchmarks.models:ResNet20 examples.gate:cifar --checkpoint NEW --save new.testnet
testnet gate new.testnet --baseline old.testnet --min accuracy=85 --max-drop accuracy=1 --by target
"""

from benchmarks.models import CIFAR_CLASSES, cifar10


def cifar():
    _, images, labels = cifar10()
    return {"data": images, "targets": labels, "class_names": CIFAR_CLASSES}
