"""Each framework's GPU arrays, and what only a GPU can show. All skip without one."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

import gemmloom

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

# The second needs a workspace for its padded copies; the third, several launches.
SHAPES = [
    ((200, 512), (512, 136)),
    ((77, 301), (301, 45)),
    ((2, 1, 16, 64), (3, 64, 24)),
    ((64,), (64,)),
]


def operands(shapes, dtype=np.float16):
    draw = np.random.default_rng(0)
    a, b = (draw.integers(-2, 3, shape).astype(dtype) for shape in shapes)
    return a, b, a.astype(np.float32) @ b.astype(np.float32)


@pytest.mark.parametrize("shapes", SHAPES)
def test_torch(shapes):
    a, b, expected = operands(shapes)
    x, y = (torch.tensor(array, device="cuda", dtype=torch.bfloat16) for array in (a, b))
    found = gemmloom.matmul(x, y, out_dtype=torch.float32)
    assert found.device == x.device
    np.testing.assert_array_equal(found.cpu().numpy(), expected, strict=True)


@pytest.mark.parametrize("shapes", SHAPES)
def test_cupy(shapes):
    cupy = pytest.importorskip("cupy")
    a, b, expected = operands(shapes)
    found = gemmloom.matmul(cupy.array(a), cupy.array(b), out_dtype=cupy.float32)
    np.testing.assert_array_equal(found.get(), expected, strict=True)


def test_cupy_calls_follow_the_current_stream():
    cupy = pytest.importorskip("cupy")
    a, b, expected = operands(SHAPES[1], np.float32)
    x, y = cupy.array(a), cupy.array(b)
    gemmloom.matmul(x, y)
    late, slow = cupy.zeros_like(x), cupy.ones((8192, 8192), cupy.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        slow @ slow
        late[...] = x
        np.testing.assert_array_equal(gemmloom.matmul(late, y).get(), expected)
        np.testing.assert_array_equal(gemmloom.matmul(x[::-1], y).get(), expected[::-1])


@pytest.mark.parametrize("shapes", SHAPES)
def test_jax(shapes):
    jax = pytest.importorskip("jax")
    a, b, expected = operands(shapes)
    x, y = (jax.numpy.array(array, jax.numpy.bfloat16) for array in (a, b))
    found, twice = (gemmloom.matmul(x, y, out_dtype=jax.numpy.float32, alpha=n) for n in (1, 2))
    assert isinstance(found, jax.Array)
    assert found.device == x.device
    np.testing.assert_array_equal(np.array(found), expected, strict=True)
    np.testing.assert_array_equal(np.array(twice), 2 * expected)
    assert not jax.numpy.zeros_like(found).any()
    with pytest.raises(ValueError, match="out is read-only"):
        gemmloom.matmul(x, y, out=found)
    with pytest.raises(TypeError, match="cannot trace"):
        jax.jit(gemmloom.matmul)(x, y)


def test_devices_must_match():
    with pytest.raises(ValueError, match="b is on the host, but a is on GPU 0"):
        gemmloom.matmul(torch.ones(4, 4, device="cuda"), torch.ones(4, 4))


@pytest.mark.parametrize(("n", "k", "must_split"), [(4096, 4096, False), (576, 1536, True)])
def test_batch_invariant_row_has_one_set_of_bits(n, k, must_split):
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (4096, n))

    def rows(step, **options):
        sizes = range(1, 4097, step)
        return torch.stack(
            [
                gemmloom.linear(x[:m], weight, out_dtype=torch.float32, **options)[0].clone()
                for m in sizes
            ]
        )

    invariant = rows(1, batch_invariant=True)
    assert (invariant == invariant[0]).all()
    if must_split:  # too few tiles for the SMs, whatever the cost model's constants
        plain = rows(1365)
        assert (plain != plain[0]).any(), "this shape would pass without the option"


@pytest.mark.parametrize(
    ("before", "outcome"),
    [
        ("gemmloom.matmul(torch.ones(4, 4), torch.ones(4, 4))", "8.0"),
        ("x = torch.ones(8, 8, device='cuda')", "refused"),
        ("x = torch.ones(8, 8, device='cuda'); gemmloom.matmul(x, x)", "refused"),
    ],
)
def test_forking(before, outcome):
    program = f"""
        import os, torch, gemmloom
        x = None
        {before}
        if os.fork() == 0:
            try:
                x = torch.ones(8, 8, device="cuda") if x is None else x
                print(gemmloom.matmul(x, x)[0, 0].item(), flush=True)
            except RuntimeError:  # PyTorch's own, or ours
                print("refused", flush=True)
            os._exit(0)
        os.wait()
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert outcome in subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120).stdout


@pytest.mark.wide
def test_a_model_precompiled_with_no_gpu_compiles_nothing(tmp_path):
    program = """
        import sys, torch, gemmloom.torch
        from transformers import LlamaConfig, LlamaForCausalLM
        sizes = {"hidden_size": 1024, "intermediate_size": 2816, "vocab_size": 5000}
        model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1)).cuda().bfloat16()
        gemmloom.torch.swap_linears(model)
        with torch.no_grad():
            for tokens in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
                model(torch.ones(1, tokens, dtype=torch.long, device="cuda"))
    """

    def run(*arguments, cache, **variables):
        variables = os.environ | variables | {"GEMMLOOM_CACHE_DIR": str(tmp_path / cache)}
        done = subprocess.run(
            [sys.executable, *arguments], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    sheet, serve = str(tmp_path / "model.csv"), ["-c", textwrap.dedent(program)]
    assert "compiled" in run(
        *serve, "7", "7", cache="first", GEMMLOOM_RECORD=sheet, GEMMLOOM_LOG="1"
    )
    run(
        "-m",
        "gemmloom",
        "precompile",
        sheet,
        "-m",
        "1..1024",
        "--chip",
        gemmloom.explain(1, 1, 1)["chip"],
        cache="second",
        CUDA_VISIBLE_DEVICES="",
    )
    log = run(*serve, "1", "1024", cache="second", GEMMLOOM_LOG="1")
    assert "read from the cache" in log
    assert [line for line in log.splitlines() if "compiled" in line] == []


@pytest.mark.parametrize("package", ["cupy", "jax.numpy"])
def test_operations_on_other_frameworks(package):
    library = pytest.importorskip(package)
    a, b, expected = operands(SHAPES[0], np.float32)
    x, y = library.array(a), library.array(b)
    ends = library.array([70, 200])
    for found in (
        gemmloom.grouped_linear(x, library.stack([y.T, y.T]), offsets=ends),
        gemmloom.einsum("ik,kj->ij", x, y),
        gemmloom.matmul_list([(x, y)])[0],
        gemmloom.conv(x.T[None], y.T[..., None])[0].T,
    ):
        np.testing.assert_array_equal(found.tolist(), expected)
