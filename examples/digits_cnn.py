"""A small convolutional network, trained in a plain Torch loop and then judged from both sides.

The images are the handwritten digits of Alpaydin and Kaynak, which scikit-learn bundles.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

from rhobust import Threat, evaluate
from rhobust.torch import AdversarialLoss

torch.manual_seed(0)
digits = load_digits()
x, y = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
train, test = torch.randperm(len(y)).split(1400)

features = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 4, 2, 1), nn.ReLU()]
net = nn.Sequential(*features, nn.Flatten(), nn.Linear(256, 10))
threat = Threat(0.08, bounds=(0, 1))
criterion, optimizer = AdversarialLoss(threat), torch.optim.AdamW(net.parameters(), 5e-3)

batches = [rows for _ in range(15) for rows in train[torch.randperm(len(train))].split(64)]
for step, rows in enumerate(batches):
    optimizer.zero_grad()
    criterion(net, x[rows], y[rows], progress=step / len(batches)).backward()
    optimizer.step()

print(evaluate(net, x[test], y[test], threat))
