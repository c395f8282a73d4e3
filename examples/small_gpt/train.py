"""A very small GPT, written as research scripts often are. It knows nothing of fairtrial.

python prepare.py && python train.py --learning_rate=0.002
"""

import ast
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

# Any of these can be set as --key=value.
seed = 1337
max_iters = 150
batch_size = 16
block_size = 16
width = 32
heads = 2
activation = "gelu"
use_positions = True
use_residual = True
init_std = 0.02
dropout = 0.0
learning_rate = 0.002
warmup_iters = 10
final_lr_share = 1.0
beta1 = 0.9
beta2 = 0.999
eps = 1e-8
weight_decay = 0.01
grad_clip = 1.0
label_smoothing = 0.0
for argument in sys.argv[1:]:
    key, value = argument.removeprefix("--").split("=")
    globals()[key] = value if isinstance(globals()[key], str) else ast.literal_eval(value)

torch.manual_seed(seed)
torch.set_num_threads(1)
text = {
    split: torch.frombuffer(bytearray(Path("data", f"{split}.bin").read_bytes()), dtype=torch.uint8)
    for split in ("train", "val")
}


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, width), nn.Embedding(block_size, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.head = nn.Linear(width, 256)
        for weight in (param for param in self.parameters() if param.ndim == 2):
            nn.init.normal_(weight, std=init_std)

    def forward(self, tokens):
        x = self.tokens(tokens) + use_positions * self.positions.weight
        q, k, v = self.qkv(self.norms[0](x)).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = use_residual * x + self.mix(attended.transpose(1, 2).flatten(2))
        hidden = getattr(functional, activation)(self.up(self.norms[1](x)))
        x = x + functional.dropout(self.down(hidden), dropout, self.training)
        return self.head(self.norms[2](x))


def loss_on(split, starts, smoothing=0.0):
    block = text[split][starts[:, None] + torch.arange(block_size + 1)].long()
    logits = model(block[:, :-1]).flatten(0, 1)
    return functional.cross_entropy(logits, block[:, 1:].flatten(), label_smoothing=smoothing)


model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), learning_rate, (beta1, beta2), eps, weight_decay)
for step in range(1, max_iters + 1):
    share = min(step / warmup_iters, 1 - (1 - final_lr_share) * step / max_iters)
    optimizer.param_groups[0]["lr"] = learning_rate * share
    optimizer.zero_grad()
    starts = torch.randint(len(text["train"]) - block_size, (batch_size,))
    loss_on("train", starts, label_smoothing).backward()
    nn.utils.clip_grad_norm_(model.parameters(), grad_clip)
    optimizer.step()
    if step % 50 == 0:
        with torch.no_grad():
            model.eval()
            evenly = torch.linspace(0, len(text["val"]) - block_size - 1, 1024).long()
            print(f"step {step}: val loss {loss_on('val', evenly):.4f}")
            model.train()
