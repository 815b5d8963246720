#!/usr/bin/env python3
"""Hardware counters of a GEMM kernel from Nsight Compute: for two trees, before, after and change.

Any other flag goes to `gemmloom run`, as in:

    bench/counters.py -m 8192 --config pipeline=pingpong \\
        --kernel-dir edited --against-kernel-dir include/gemmloom/kernel
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

STALLS = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
METRICS = {
    "duration_ns": "gpu__time_duration.sum",
    "tensor_core_percent": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "instructions_per_cycle": "sm__inst_executed.avg.per_cycle_active",
    "barrier_stalls_per_issue": STALLS.format("barrier"),
    "memory_stalls_per_issue": STALLS.format("long_scoreboard"),
    "shared_bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
}
LAUNCHES = 5

# None where the GPU has no such counter.
Figures = dict[str, float | None]


def refuse(message: str) -> NoReturn:
    print(f"counters.py: {message.strip()}", file=sys.stderr)
    sys.exit(2)


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    # ncu prints numbers in the user's locale.
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})


def read_counters(log: str) -> Figures:
    """Medians over the launches in ncu's CSV, which has a row for each launch and metric."""
    rows = list(csv.DictReader(line for line in log.splitlines() if line.startswith('"')))
    figures: Figures = {}
    for name, metric in METRICS.items():
        texts = [row["Metric Value"] for row in rows if row["Metric Name"] == metric]
        values = [float(text.replace(",", "")) for text in texts if text != "n/a"]
        figures[name] = statistics.median(values) if values else None
    return figures


def profile(gemmloom: str, flags: list[str]) -> Figures:
    with tempfile.NamedTemporaryFile() as file:
        options = {
            "--clock-control": "none",
            "--kernel-name": "regex:^gemmloom_gemm_",
            "--launch-count": str(LAUNCHES),
            "--metrics": ",".join(METRICS.values()),
            "--print-units": "base",
            "--log-file": file.name,
        }
        ncu = ["ncu", "--csv", *(word for option in options.items() for word in option)]
        result = run([*ncu, gemmloom, "run", "--verify", "none", "--rounds", "1", *flags])
        log = Path(file.name).read_text()
    figures = read_counters(log)
    if result.returncode != 0 or figures["duration_ns"] is None:
        refuse(f"ncu measured no GEMM kernel:\n{log}{result.stdout}{result.stderr}")
    return figures


def difference(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else after - before


def cell(value: float | None) -> str:
    return f"{'n/a' if value is None else f'{value:.2f}':>14}"


def print_table(columns: dict[str, Figures]) -> None:
    paired = "change" in columns
    if paired:
        print(f"{'':26}{'before':>14}{'after':>14}  change")
    for name in METRICS:
        values = [figures[name] for figures in columns.values()]
        line = f"{name:26}" + "".join(cell(value) for value in values[:2])
        if paired and (change := values[2]) is not None:
            line += f"  {change:+.2f}" + (f" ({change / values[0]:+.1%})" if values[0] else "")
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    built = Path(__file__).resolve().parent.parent / "build/gemmloom"
    parser.add_argument("--gemmloom", default=str(built), help="the command (build/gemmloom)")
    parser.add_argument("--config", default="", help="any subset of a configuration")
    parser.add_argument("--kernel-dir", help="after: an edited copy of include/gemmloom/kernel")
    parser.add_argument("--source", help="after: a file with your own pipeline")
    parser.add_argument("--against-kernel-dir", help="before: the tree to compare with")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    args, product = parser.parse_known_args()
    if not shutil.which("ncu"):
        refuse("ncu is not on PATH: install Nsight Compute")
    if not shutil.which(args.gemmloom):
        refuse(f"{args.gemmloom} is not a program: run make, or give --gemmloom")

    tree = ["--kernel-dir", args.kernel_dir] if args.kernel_dir else []
    tree += ["--source", args.source] if args.source else []
    # Chosen once, so that both trees run the same configuration.
    listing = run([args.gemmloom, "configs", *product, *tree, "--config", args.config])
    if listing.returncode != 0:
        refuse(listing.stderr)
    config = listing.stdout.splitlines()[0]
    flags = [*product, "--config", config]

    after = profile(args.gemmloom, flags + tree)
    columns = {"figures": after}
    if args.against_kernel_dir:
        before = profile(args.gemmloom, [*flags, "--kernel-dir", args.against_kernel_dir])
        change = {name: difference(before[name], after[name]) for name in METRICS}
        columns = {"before": before, "after": after, "change": change}
    if args.json:
        print(json.dumps({"config": config, **columns}, indent=2))
    else:
        print(f"config  {config}\n")
        print_table(columns)


if __name__ == "__main__":
    main()
