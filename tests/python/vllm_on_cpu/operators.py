"""What the wheel has no CPU kernels for. There is one request at a time, and sampling is greedy."""

import os

import torch
from vllm import _cpu_ops, _custom_ops
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.kernels import linear
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEExperts
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.fusion import fused_act_quant as fused
from vllm.model_executor.layers.quantization import auto_gptq

LIBRARY = torch.library.Library("_C", "FRAGMENT")
LIBRARY.define("init_cpu_memory_env(int[] nodes) -> ()")
LIBRARY.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
FixFunctionalizationPass.__call__ = lambda self, graph: None  # it names the GPU's operators
MoERunner._select_forward = lambda self: (  # opaque, as on a GPU
    torch.ops.vllm.moe_forward if self.shared_experts is None else torch.ops.vllm.moe_forward_shared
)


def stands_in(function):
    assert hasattr(_cpu_ops, function.__name__)
    setattr(_cpu_ops, function.__name__, function)


def requests(indices, starts):
    """Each one's place in the batch, its index, and its tokens in the batch."""
    return [(i, int(x), slice(int(starts[i]), int(starts[i + 1]))) for i, x in enumerate(indices)]


@stands_in
def gather_block_table_cpu(table, gathered, indices, *_):
    gathered[: len(indices)] = table[indices]


@stands_in
def compute_slot_mapping_cpu(table, slots, indices, starts, positions, block, enabled, padding):
    slots[:] = padding
    for _, index, own in requests(indices, starts) * enabled:
        slots[own] = table[index, positions[own] // block] * block + positions[own] % block


@stands_in
def prepare_prefill_inputs_cpu(ids, following, indices, starts, tokens, prompt_lengths, computed):
    for _, index, own in requests(indices, starts):
        rest, count = tokens[index, computed[index] : prompt_lengths[index]], own.stop - own.start
        if len(rest):
            ids[own], following[..., index] = rest[:count], rest[count : count + 1].sum()


@stands_in
def prepare_pos_seq_lens_cpu(indices, starts, computed, positions, lengths):
    lengths[:] = 0
    for place, index, own in requests(indices, starts):
        lengths[place] = computed[index] + own.stop - own.start
        positions[own] = torch.arange(computed[index], lengths[place])


@stands_in
def combine_sampled_and_draft_tokens_cpu(ids, indices, last, starts, lengths, prompt_lengths, *_):
    for place, index, own in requests(indices, starts):
        if lengths[place] > prompt_lengths[index]:
            ids[own.stop - 1] = int(last[index])
    return starts[1 : len(indices) + 1].long() - 1


@stands_in
def post_update_cpu(indices, computed, last, _, sampled, counts, rejected, starts, tokens, totals):
    for place, index, own in requests(indices, starts):
        computed[index] += own.stop - own.start - rejected[place]
        if counts[place]:
            last[index] = tokens[index, totals[index]] = int(sampled[place, 0])
            totals[index] += 1


@stands_in
def gumbel_sample_cpu(logits, *_):
    if get_tensor_model_parallel_rank() == 0:
        with open(os.environ["LOGITS_FILE"], "ab") as file:
            file.write(logits.float().numpy().tobytes())
    return logits.argmax(-1)


@stands_in
def cpu_attn_get_scheduler_metadata(**_):
    return None


@stands_in
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    for new, cache in ((keys, key_cache), (values, value_cache)):
        block, used = cache.shape[2], slots >= 0
        cache[slots[used] // block, :, slots[used] % block] = new[: len(slots)][used]


@stands_in
def cpu_attention_with_kv_cache(query, key_cache, value_cache, output, **given):
    starts, window, sinks = given["query_start_loc"], given["sliding_window"], given["s_aux"]
    for place, _, own in requests(range(len(starts) - 1), starts):
        length, queries = int(given["seq_lens"][place]), query[own].transpose(0, 1).float()
        keys, values = (
            cache[given["block_table"][place].long()].transpose(0, 1).flatten(1, 2)[:, :length]
            .float().repeat_interleave(len(queries) // cache.shape[1], 0)
            for cache in (key_cache, value_cache)
        )  # fmt: skip
        assert window < 0 or length <= window
        future = torch.ones(queries.shape[1], length).triu(length - queries.shape[1] + 1).bool()
        scores = (queries @ keys.mT * given["scale"]).masked_fill(future, -torch.inf)
        if sinks is not None:
            scores = torch.cat([scores, sinks[:, None, None].expand(-1, scores.shape[1], 1)], -1)
        output[own] = (scores.softmax(-1)[..., :length] @ values).transpose(0, 1)


def scaled_fp8_quant(x, scale):
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def silu_and_mul_quant(out, x, scale):
    gate, up = x.chunk(2, -1)
    out.copy_(scaled_fp8_quant(torch.nn.functional.silu(gate) * up, scale)[0])


def silu_and_mul_per_block_quant(out, input, scales, group_size, scale_ub, is_scale_transposed):
    gate, up = input.float().chunk(2, -1)
    blocks = (torch.nn.functional.silu(gate) * up).unflatten(-1, (-1, group_size))
    scales.copy_(blocks.abs().amax(-1).clamp(min=1e-10) / 448)
    out.copy_(scaled_fp8_quant(blocks, scales[..., None])[0].flatten(-2))


_custom_ops.scaled_fp8_quant = scaled_fp8_quant
LIBRARY.define("silu_and_mul_quant(Tensor(a!) out, Tensor x, Tensor scale) -> ()")
LIBRARY.impl("silu_and_mul_quant", silu_and_mul_quant, "CompositeExplicitAutograd")
LIBRARY.define(
    "silu_and_mul_per_block_quant(Tensor(a!) out, Tensor input, Tensor(b!) scales, int group_size,"
    " Tensor? scale_ub, bool is_scale_transposed) -> ()"
)
LIBRARY.impl(
    "silu_and_mul_per_block_quant", silu_and_mul_per_block_quant, "CompositeExplicitAutograd"
)
# As on a GPU, a gate quantises for the layer after it.
fused._FUSED_ACT_QUANT[fused.SiluAndMul, fused.kFp8Dynamic128Sym] = (
    fused._silu_and_mul_fp8_dynamic_128
)
# These answer as on an H100. vLLM asks them before the plug-in has its turn.
linear.prefers_humming = lambda *_: True
auto_gptq.verify_marlin_supported = lambda **_: None
FusedMoEExperts.is_supported_config = staticmethod(lambda *_: (True, None))
