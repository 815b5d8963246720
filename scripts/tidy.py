"""Runs clang-tidy on all that a build compiles, and on the headers that compile at run time.

Usage: tidy.py BUILD JOBS [FILE...], where each FILE is one that the build does not compile.

Each folder is checked as one text, as it is built as one unit. Including its files would not do:
several checks look only at the main file.
"""

import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
Unit = tuple[list[Path], list[str]]  # its files, and their compiler's flags


def built_units(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        words = shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        if file.is_relative_to(build / "units"):
            units.append(([ROOT / name for name in re.findall('"(.*)"', file.read_text())], flags))
        elif file.is_relative_to(ROOT) and not file.is_relative_to(build):
            units.append(([file], flags))
    return units


def other_units(files: list[str]) -> list[Unit]:
    flags = [
        "-std=c++20",
        *[f"-I{ROOT}/{top}" for top in ("include", "src", "tools")],
        "-Wno-pragma-once-outside-header",
    ]
    return [([ROOT / file], flags) for file in files]


def joined(files: list[Path]) -> tuple[str, list[str]]:
    """The text, and where each of its lines is from."""
    lines, places = [], []
    included_by: dict[str, Path] = {}
    for file in files:
        for number, line in enumerate(file.read_text().splitlines(), 1):
            repeated = line.startswith("#include") and included_by.setdefault(line, file) != file
            lines.append("" if repeated else line)
            places.append(f"{file}:{number}")
    return "\n".join(lines) + "\n", places


def findings(build: Path, unit: Unit) -> str:
    files, flags = unit
    main = files[0]
    places: list[str] = []
    if len(files) > 1:
        main = build / "tidy" / files[0].relative_to(ROOT)
        main.parent.mkdir(parents=True, exist_ok=True)
        text, places = joined(files)
        main.write_text(text)
    # A header's using-declarations are for those that include it.
    checks = ["--checks=-misc-unused-using-decls"] if main.suffix == ".hpp" else []
    # fmt's own definitions would take a quarter of the time.
    flags = [*flags, "-UFMT_HEADER_ONLY", f"-iquote{files[0].parent}"]
    command = ["clang-tidy-14", "--quiet", f"--config-file={ROOT}/.clang-tidy", *checks]
    done = subprocess.run([*command, main, "--", *flags], capture_output=True, text=True)
    if done.returncode == 0:
        return ""
    report = done.stdout + done.stderr
    if places:
        report = re.sub(rf"{re.escape(str(main))}:(\d+)", lambda at: places[int(at[1]) - 1], report)
    return report or f"clang-tidy ended with status {done.returncode} on {main}"


def main() -> None:
    build, jobs = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    units = built_units(build) + other_units(sys.argv[3:])
    units.sort(key=lambda unit: -sum(file.stat().st_size for file in unit[0]))
    with ThreadPoolExecutor(jobs) as pool:
        reports = [
            report for report in pool.map(lambda unit: findings(build, unit), units) if report
        ]
    print(*reports, sep="\n", end="")
    sys.exit(1 if reports else 0)


if __name__ == "__main__":
    main()
