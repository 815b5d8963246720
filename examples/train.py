"""Trains a small network under autocast, with gemmloom's kernels forward and backward."""

import torch
from torch import nn

import gemmloom.torch


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"  # GEMMLOOM_EMULATE=1 tries it on a CPU
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    x = torch.randn(32, 16, device=device)
    target = x.flip(1)

    for step in range(10):
        with torch.autocast(device, torch.bfloat16):
            loss = nn.functional.mse_loss(model(x), target)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    with gemmloom.torch.enable():
        main()
