"""An evaluation job. It uses a GPU if there is one, and leaves an evaluation and a report in the folder `out`.

python -m examples.job
torchrun --standalone --nproc-per-node=2 -m examples.job
"""

import torch.distributed

from examples.digits import labels_test, train, x_test
from testnet import evaluate

net = train()  # Yours would come from a checkpoint. This one varies a little with the number of threads.
ranked = torch.distributed.is_torchelastic_launched()
evaluation = evaluate(net, x_test, labels_test, metadata={"ink": x_test.mean((1, 2, 3))}, distributed=ranked)

# Every rank has the whole result, and only the first writes.
evaluation.save("out/digits.testnet")
evaluation.to_html("out/digits.html", title="Digits")
print(evaluation.metrics(["accuracy", "fscore"], interval=0.95))
