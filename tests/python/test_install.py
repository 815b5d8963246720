"""pip builds and installs the package, far from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.wide

CHECKOUT = Path(__file__).parents[2]
PRODUCT = """
import importlib.metadata, gemmloom, numpy
assert gemmloom.__version__ == importlib.metadata.version("gemmloom")
a = numpy.arange(6, dtype="float32").reshape(2, 3)
print(gemmloom.__file__, gemmloom.matmul(a, a.T).tolist())
"""


def run(*command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("GEMMLOOM_NVRTC", raising=False)
    # With the same compiler name and relative paths as the checkout's own build, ccache has the
    # objects already.
    monkeypatch.setenv("CXX", os.getenv("CXX", "c++"))
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "build")


@pytest.fixture
def source(tmp_path):
    def not_source(folder, names):
        outputs = [name for name in names if name.startswith(("build", ".")) or name == "shared"]
        return outputs if Path(folder) == CHECKOUT else ["__pycache__"]

    return shutil.copytree(CHECKOUT, tmp_path / "source", ignore=not_source)


@pytest.fixture
def environment(tmp_path):
    """A fresh virtual environment with only NumPy."""
    pytest.importorskip("ensurepip")
    folder = tmp_path / "environment"
    run(sys.executable, "-m", "venv", folder)
    fetch = [folder / "bin/pip", "download", "--retries=0", "--timeout=20", "nanobind"]
    if subprocess.run(fetch, capture_output=True).returncode != 0:
        pytest.skip("pip reaches no package index")
    run(folder / "bin/pip", "install", "numpy")
    return folder


def check_installed(folder, python):
    place, product = run(python, "-c", PRODUCT).splitlines()[-1].split(" ", 1)
    assert Path(place).is_relative_to(folder)
    assert product == "[[5.0, 14.0], [14.0, 50.0]]"
    report = run(folder / "bin/gemmloom", "run", "-m", "40", "-n", "24", "-k", "56")
    assert "exactly on small integers" in report


def test_a_wheel_from_a_git_url(source, environment, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--message=Everything")
    run(environment / "bin/pip", "wheel", "--wheel-dir", "wheels", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    [wheel] = (tmp_path / "wheels").iterdir()  # so it has no dependencies
    stable = sys.version_info >= (3, 12)
    module = "_native" + (".abi3.so" if stable else sysconfig.get_config_var("EXT_SUFFIX"))
    binaries = {"gemmloom/bin/gemmloom", f"gemmloom/{module}"}
    with zipfile.ZipFile(wheel) as archive:
        files = {name for name in archive.namelist() if ".dist-info/" not in name}
        for binary in binaries:
            assert ".symtab" not in run("readelf", "--sections", archive.extract(binary, "files"))
        licences = {Path(x).name for x in archive.namelist() if ".dist-info/licenses/" in x}
        assert {"LICENSE", "fmt.txt", "nanobind.txt"} <= licences
        assert b"cuLaunchKernelEx" in archive.read(f"gemmloom/{module}")
    tree = CHECKOUT / "python"
    sources = [x for pattern in ("*.py", "*.pyi", "py.typed") for x in tree.rglob(pattern)]
    assert files == {*binaries, *(str(x.relative_to(tree)) for x in sources)}
    run(environment / "bin/pip", "install", wheel)
    check_installed(environment, environment / "bin/python")


def test_with_no_network(source, tmp_path, monkeypatch):
    pytest.importorskip("scikit_build_core")
    target = tmp_path / "target"
    offline = ["--no-build-isolation", "--no-index", "--target", target]
    run(sys.executable, "-m", "pip", "install", *offline, source)
    monkeypatch.setenv("PYTHONPATH", str(target))
    check_installed(target, sys.executable)


def test_a_package_never_lacks_cuda_in_silence(source, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    pytest.importorskip("scikit_build_core")
    places = "/usr/local/cuda/include;/usr/local/include"
    hidden = f"--config-settings=cmake.define.CMAKE_IGNORE_PATH={places}"
    build = ["wheel", "--no-build-isolation", "--no-index", hidden, source]
    done = subprocess.run([sys.executable, "-m", "pip", *build], capture_output=True, text=True)
    assert done.returncode != 0
    assert "CUDA's headers were not found" in done.stdout + done.stderr
