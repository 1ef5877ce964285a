"""A training script: a small CNN on scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), tested each epoch."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from testnet import testnet
from testnet.metrics import RecallMetric

digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
x_train, x_test, labels_train, labels_test = train_test_split(images, torch.tensor(digits.target), random_state=0)


def train(epochs=6, verbose=False):
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 4 * 4, 10)),
    )
    optimizer = torch.optim.Adam(net.parameters(), 3e-3)
    for epoch in range(1, epochs + 1):
        for rows in torch.randperm(len(x_train)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x_train[rows]), labels_train[rows]).backward()
            optimizer.step()
        if verbose:
            # No net.eval(), no net.train() afterwards: the call leaves the network as it is.
            print(f"epoch {epoch}: accuracy {testnet(net, x_test, labels_test, 'accuracy'):.2f}")
    return net


if __name__ == "__main__":
    metrics = ["accuracy", "fscore", "auc", "crossentropy", RecallMetric(class_name=8, name="Recall of 8")]
    print(testnet(train(verbose=True), x_test, labels_test, metrics, output_mode="table").to_string(index=False))
