"""Which NVRTC the package takes, and that its kernels do not depend on where that lies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gemmloom import _nvrtc

CUDA_12 = "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
CUDA_13 = "nvidia/cu13/lib/libnvrtc.so.13"


@pytest.mark.parametrize("installed", [[], [CUDA_12], [CUDA_13], [CUDA_13, CUDA_12]])
def test_offers_every_wheel_newest_first_unless_told(installed, tmp_path, monkeypatch):
    for name in installed:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.setattr(os, "environ", {})
    _nvrtc.offer_wheels()
    assert os.environ["GEMMLOOM_NVRTC_WHEELS"].splitlines() == [
        str(tmp_path / x) for x in installed
    ]

    for own in ("mine", ""):
        os.environ["GEMMLOOM_NVRTC"] = own
        _nvrtc.offer_wheels()
        assert os.environ == {"GEMMLOOM_NVRTC": own, "GEMMLOOM_NVRTC_WHEELS": ""}


@pytest.fixture
def precompile_with(tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("m,n,k\n64,64,64\n")

    def precompile(library):
        variables = {"GEMMLOOM_NVRTC": str(library), "GEMMLOOM_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "gemmloom", "precompile", sheet, "--chip=h100", "--json"]
        done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE)
        report = json.loads(done.stdout)
        if "this build cannot compile" in report.get("error", ""):
            pytest.skip("built without CUDA")
        return report

    return precompile


def test_kernels_serve_a_copy_of_the_same_release(precompile_with, tmp_path):
    if not os.getenv("GEMMLOOM_NVRTC_WHEELS"):
        pytest.skip("no wheel of NVRTC")
    library = Path(os.environ["GEMMLOOM_NVRTC_WHEELS"].splitlines()[0])
    assert precompile_with(library)["compiled"] > 0
    for file in (library, *library.parent.glob("libnvrtc-builtins.so.*")):
        shutil.copyfile(file, tmp_path / file.name)
    copy = tmp_path / library.name
    assert precompile_with(copy)["compiled"] == 0

    with copy.open("ab") as another_release:
        another_release.write(b"\0")
    assert precompile_with(copy)["compiled"] > 0
    copy.unlink()  # pytest keeps its folders, and this is 100 MB


def test_a_named_library_must_load(precompile_with):
    error = precompile_with("/nowhere/libnvrtc.so.13")["error"]
    assert "/nowhere/libnvrtc.so.13" in error
    assert "GEMMLOOM_NVRTC" in error
