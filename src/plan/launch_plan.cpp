#include "plan/launch_plan.hpp"

#include <random>

#include "gemmloom/kernel/epilogue/epilogue.hpp"
#include "gemmloom/kernel/partitioner/workspace_sum.hpp"
#include "plan/program.hpp"
#include "plan/quantize_plan.hpp"
#include "plan/sources.hpp"

namespace gemmloom {
namespace {

constexpr std::array<Side, 2> sides = {Side::a, Side::b};
constexpr int64_t workspace_alignment = 256;

/// Random, so that no data that a caller left in a workspace can be expected to hold it.
u64 counter_tag() {
  static const u64 tag = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<u64>(1, ~0ULL / detail::counter_capacity - 1)(entropy) *
           detail::counter_capacity;
  }();
  return tag;
}

/// The shape of `matrix` in dense memory of its own, with rows that are whole vectors.
Matrix in_workspace(const Matrix& matrix, int element_bytes) {
  const auto pitch = round_up<int64_t>(matrix.columns, detail::vector_bytes / element_bytes);
  return {matrix.rows, matrix.columns, matrix.batch, element_bytes,
          Layout{pitch, 1, matrix.batch > 1 ? matrix.rows * pitch : 0, true}};
}

detail::ClearedMatrix cleared(const Matrix& matrix, const void* first) {
  const int run = !matrix.column_major() && matrix.has_whole_vectors()
                      ? detail::vector_bytes / matrix.element_bytes
                      : 1;
  detail::MatrixView view = view_of(matrix, first);
  view.column_stride *= run;
  return {view, static_cast<u32>(matrix.columns / run),
          static_cast<u32>(run * matrix.element_bytes)};
}

}  // namespace

/// Everything about a plan but its kernels.
struct Steps {
  Problem problem;
  Config config;
  Partition partition;
  std::array<OperandPlan, 2> operands;
  Matrix finished;  // where the epilogue's results go: D, or floats in the workspace
  std::optional<QuantizePlan> quantizing;  // from those floats

  Steps(const Problem& of, const Chip& chip, const Config& with)
      : problem(of),
        config(with),
        partition(of, chip, with),
        operands{operand_plan(chip, Side::a), operand_plan(chip, Side::b)},
        finished(of.matrix_d()) {
    if (const char* reason = partition.why_not(config)) throw Error(reason);
    if (!quantizes_later(config.spec, problem) || problem.empty()) return;
    const Matrix d = problem.matrix_d();
    finished = in_workspace(d.by_lines(), sizeof(float));
    if (d.column_major()) finished = finished.transposed();
    quantizing.emplace(finished, DType::f32, d, problem.output, problem.d_scales,
                       problem.d_scale_rule);
  }

  [[nodiscard]] OperandPlan operand_plan(const Chip& chip, Side side) const {
    const Partition expected(problem, chip, config, TileCount::expected);
    // Some ragged groups are much taller than is expected.
    const bool risky = side == config.spec.users_b() && problem.has_ragged_rows() &&
                       2 * typical_rows(problem) > config.spec.tile_rows(config.spec.users_a());
    return {problem, config.spec, side, !risky && expected.readers(config.spec, side) < 1.5};
  }

  [[nodiscard]] bool sums_later() const { return config.spec.reduction == Reduction::launch; }

  [[nodiscard]] std::vector<KernelSource> sources(KernelTree tree) const {
    if (!config.source.empty()) tree.pipeline_file = config.source;
    std::vector<KernelSource> all;
    if (problem.empty()) return all;
    for (const OperandPlan& operand : operands) {
      if (operand.copied()) all.push_back(operand.pack_source(tree));
    }
    all.push_back(gemm_source(config.spec, tree, problem));
    if (sums_later()) all.push_back(sum_source(sum_spec(config.spec, problem), problem, tree));
    if (!quantizing) return all;
    for (const detail::QuantizeSpec& kernel : quantizing->kernels())
      all.push_back(quantize_source(config.spec.target, kernel, tree));
    return all;
  }

  /// C or D, with the kernel's rows as its rows.
  [[nodiscard]] Matrix oriented(const Matrix& matrix) const {
    return config.spec.swap ? matrix.transposed() : matrix;
  }

  /// The partial products of a deep split, as one long batch. Their rows are whole vectors.
  [[nodiscard]] Matrix partial_products() const {
    const int size = config.spec.sum_bytes();
    const int64_t columns = round_up<int64_t>(partition.columns, detail::vector_bytes / size);
    const int64_t elements = partition.rows * columns;
    return {partition.rows, columns, partition.partial_bytes / (elements * size), size,
            Layout{columns, 1, elements, true}};
  }

  [[nodiscard]] detail::OutputParams output(const Matrix& d, const Operands& call) const {
    return {view_of(oriented(problem.matrix_c()), call.c),
            view_of(d, call.d),
            static_cast<int>(d.rows),
            static_cast<int>(d.columns),
            static_cast<int>(problem.batch),
            static_cast<float>(call.alpha),
            static_cast<float>(call.beta),
            call.alpha,
            call.beta,
            view_of(oriented(problem.matrix_bias()), call.bias),
            view_of(oriented(problem.matrix_residual()), call.residual)};
  }

  [[nodiscard]] detail::FusionParams fusion(const Operands& call) const {
    static_assert(detail::max_tensors == max_epilogue_tensors);
    detail::FusionParams params{halves_of(problem.gate, problem.n),
                                block_scales(problem.d_scales, problem.batch, config.spec.swap)};
    params.d_scales.values.first = global(call.d_scales);
    for (std::size_t i = 0; i < problem.tensors.size(); ++i)
      params.tensors[i] = view_of(oriented(problem.matrix_of(problem.tensors[i])), call.tensors[i]);
    return params;
  }

  /// `finishing` has the place of `finished`.
  [[nodiscard]] detail::GroupParams groups(const Operands& finishing,
                                           const detail::Picks& picks) const {
    detail::GroupParams params{
        picks, global(finishing.group_sizes), static_cast<int>(problem.batch),
        static_cast<int>(problem.grouping == Grouping::depth ? problem.k : problem.m)};
    // A later launch quantises every row, and must not show what the workspace held.
    if (picks.id_bytes != 0 || (!problem.clears_other_rows && !quantizing)) return params;
    params.cleared[0] = cleared(finished, finishing.d);
    if (!quantizing && problem.d_scales.present() && problem.d_scale_rule != ScaleRule::given)
      params.cleared[1] = cleared(problem.d_scales.matrix(problem.batch), finishing.d_scales);
    return params;
  }

  [[nodiscard]] detail::FoldParams fold_params() const {
    const Fold& fold = problem.fold;
    const auto divisor = [](int64_t value) {
      return detail::FastDivisor::of(static_cast<u32>(value));
    };
    const auto vectors = [&](int64_t stride) {
      return static_cast<u32>(stride * element_bytes(problem.input) / detail::vector_bytes);
    };
    detail::FoldParams params{.channels = divisor(fold.channels),
                              .image_stride = vectors(fold.image_stride)};
    for (std::size_t i = 0; i < fold.axes.size(); ++i) {
      const Fold::Axis& axis = fold.axes[i];
      params.axes[i] = {divisor(axis.outputs),
                        divisor(axis.taps),
                        static_cast<int>(axis.start),
                        static_cast<int>(axis.step),
                        static_cast<int>(axis.dilation),
                        static_cast<u32>(axis.extent),
                        vectors(axis.stride)};
    }
    return params;
  }

  [[nodiscard]] detail::ScatterParams scatter_params() const {
    detail::ScatterParams params{};
    for (std::size_t i = 0; i < problem.scatter.size(); ++i) {
      const auto [count, step] = problem.scatter[i];
      if (i < std::size(params.counts))
        params.counts[i] = detail::FastDivisor::of(static_cast<u32>(count));
      params.steps[i] = static_cast<u32>(step);
    }
    return params;
  }

  /// All but the pointers.
  [[nodiscard]] detail::PartitionParams partition_params() const {
    if (problem.empty()) return {};
    const auto narrow = [](int64_t value) { return static_cast<u32>(value); };
    const auto divisor = [&](int64_t value) { return detail::FastDivisor::of(narrow(value)); };
    const bool turned = problem.has_ragged_rows() && config.spec.swap;
    const int64_t band =
        std::min<int64_t>(config.band, turned ? partition.tiles_n : partition.tiles_m);
    return {narrow(partition.tiles_m),
            narrow(partition.tiles_n),
            narrow(partition.k_tiles),
            divisor(partition.tiles_m * partition.tiles_n),
            divisor(band * (turned ? partition.tiles_m : partition.tiles_n)),
            divisor(band),
            divisor((partition.tiles_m - 1) % band + 1),
            0,
            narrow(partition.whole_tiles),
            narrow(partition.dealt_tiles * partition.k_tiles),
            narrow(partition.workers),
            0,
            narrow(partition.dies),
            {},
            {},
            counter_tag()};
  }
};

/// Offsets in the workspace, from its first aligned byte.
struct WorkspaceMap {
  std::array<int64_t, 2> copies{};
  int64_t partial_sums = 0, counters = 0, floats = 0, quantizing = 0;
  int64_t bytes = 0;

  explicit WorkspaceMap(const Steps& steps) {
    if (steps.problem.empty()) return;
    const auto take = [&](int64_t size) {
      return std::exchange(bytes, bytes + round_up(size, workspace_alignment));
    };
    for (std::size_t i = 0; i < copies.size(); ++i)
      copies[i] = take(steps.operands[i].copied() ? steps.operands[i].copy_bytes() : 0);
    partial_sums = take(steps.partition.partial_bytes);
    counters = take(steps.partition.counter_bytes);
    if (steps.quantizing) {
      floats = take(steps.finished.span() + detail::vector_bytes);  // with the last line's padding
      quantizing = take(steps.quantizing->workspace_bytes());
    }
    if (bytes > 0) bytes += workspace_alignment;
  }
};

void check_emulator_limit(double work, int64_t limit, std::string_view what) {
  if (work > static_cast<double>(limit))
    refuse(
        "this {} has {:.0f} multiply-adds, and the emulator's limit is {}: raise it with "
        "--emulator-limit (Options::emulator_limit in C++, GEMMLOOM_EMULATOR_LIMIT for Python)",
        what, work, limit);
}

std::vector<KernelSource> plan_sources(const Problem& problem, const Chip& chip,
                                       const Config& config, const KernelTree& tree) {
  return Steps(problem, chip, config).sources(tree);
}

struct LaunchPlan::State {
  Device& device;
  Steps steps;
  WorkspaceMap workspace;
  detail::PartitionParams partition = steps.partition_params();
  int64_t launch_tiles = tiles_per_launch(steps.config, steps.partition);
  detail::FoldParams fold = steps.fold_params();
  std::vector<std::shared_ptr<const Kernel>> kernels;  // in launch order

  State(Device& on, const Problem& problem, const Config& config, const KernelTree& tree)
      : device(on), steps(problem, on.chip(), config), workspace(steps) {
    for (const KernelSource& source : steps.sources(tree)) kernels.push_back(device.load(source));
  }
};

LaunchPlan::LaunchPlan(Device& device, const Problem& problem, const Config& config,
                       const KernelTree& tree)
    : state_(std::make_shared<const State>(device, problem, config, tree)) {}

Device& LaunchPlan::device() const { return state_->device; }
const Problem& LaunchPlan::problem() const { return state_->steps.problem; }
const Config& LaunchPlan::config() const { return state_->steps.config; }
std::size_t LaunchPlan::workspace_bytes() const {
  return static_cast<std::size_t>(state_->workspace.bytes);
}

void LaunchPlan::run(const Operands& operands, void* stream, void* workspace) const {
  check_operands(problem(), operands);
  Program program(device());
  program.add(*this, operands);
  program.run(stream, workspace);
}

std::vector<Argument> LaunchPlan::arguments(const Operands& operands) const {
  std::vector<Argument> all = arguments_of(problem(), operands);
  if (problem().b_preshuffled)
    all[1].matrix = {
        1, state_->steps.operands[config().spec.swap ? 0 : 1].copy_bytes(), 1, 1, {0, 1}};
  return all;
}

void LaunchPlan::bind(const Operands& operands, void* workspace, const Take& take,
                      const detail::Picks& picks) const {
  const Steps& steps = state_->steps;
  const Spec& spec = steps.config.spec;
  if (steps.problem.empty()) return;
  std::vector<Region> regions{{workspace, workspace_bytes(), true}};
  for (const Argument& argument : arguments(operands))
    regions.push_back(
        {argument.first, static_cast<std::size_t>(argument.matrix.span()), argument.written});
  if (picks.id_bytes != 0) {
    regions.push_back({reinterpret_cast<const void*>(picks.ids.address),
                       static_cast<std::size_t>(steps.problem.m) * picks.id_bytes, false});
  }

  const int sms = steps.config.sms;
  auto kernel = state_->kernels.begin();
  const auto launch = [&](const auto& params, int64_t workgroups, int cluster_size) {
    take(**kernel++, {static_cast<int>(workgroups), cluster_size,
                      std::as_bytes(std::span(&params, 1)), regions, nullptr, sms == 0});
  };
  // These kernels loop, so any number of workgroups will do.
  const auto launch_helper = [&](const auto& params, int64_t lanes) {
    const int64_t enough = sms > 0 ? sms : 16 * device().chip().sms;
    launch(params, std::min(ceil_div<int64_t>(lanes, detail::helper_threads), enough), 1);
  };
  const auto scratch = [&](int64_t offset) -> void* {
    if (workspace_bytes() == 0) return nullptr;
    return static_cast<std::byte*>(workspace) + -global(workspace).address % workspace_alignment +
           offset;
  };

  detail::ExtendedParams params{};
  for (const Side side : sides) {
    const auto index = static_cast<std::size_t>(side);
    const OperandPlan& operand = steps.operands[index];
    const void* first = operand.original(operands);
    if (operand.copied()) {
      void* copy = scratch(state_->workspace.copies[index]);
      launch_helper(operand.pack_params(operands, copy),
                    operand.copy_bytes() / detail::vector_bytes);
      first = copy;
    }
    operand.bind(params, device(), first, operands);
  }

  void* partial_sums = scratch(state_->workspace.partial_sums);
  const Matrix d = steps.oriented(steps.finished);
  Operands finishing = operands;
  if (steps.quantizing) finishing.d = scratch(state_->workspace.floats);
  const Matrix stored = steps.sums_later() ? steps.partial_products() : d;
  const Operands storing = steps.sums_later() ? Operands{.d = partial_sums} : finishing;
  params.output = steps.output(stored, storing);
  params.partition = state_->partition;
  params.partition.partial_sums = global(partial_sums);
  params.partition.counters = global(scratch(state_->workspace.counters));
  if (spec.store == detail::Store::tma) {
    const detail::TileLayout patch = patch_tile(spec);
    params.d_map =
        device().map_tensor(tensor_shape(spec.stores_transposed() ? stored.transposed() : stored,
                                         spec.output, patch, patch.lines),
                            storing.d);
  }
  const int64_t workgroups = steps.partition.clusters * spec.cluster_size();
  if (spec.extended()) {
    params.fusion = steps.fusion(operands);
    params.groups = steps.groups(finishing, picks);
    params.gather = {global(operands.a_rows), static_cast<int>(steps.problem.gathered()),
                     static_cast<int>(steps.problem.gathered_from)};
    params.fold = state_->fold;
    params.scatter = steps.scatter_params();
  }
  const auto gemm = kernel;
  const int64_t whole_tiles = steps.partition.whole_tiles;
  for (bool last = false; !last; params.partition.first_tile = params.partition.whole_tiles) {
    const int64_t end = std::min(params.partition.first_tile + state_->launch_tiles, whole_tiles);
    last = end == whole_tiles;
    params.partition.whole_tiles = static_cast<u32>(end);
    params.partition.workers = last ? state_->partition.workers : 0;
    kernel = gemm;
    if (spec.extended()) {
      launch(params, workgroups, spec.cluster_size());
    } else {
      launch(static_cast<const detail::GemmParams&>(params), workgroups, spec.cluster_size());
    }
  }

  if (steps.sums_later()) {
    const detail::SumParams sum{view_of(stored, partial_sums),
                                static_cast<int>(stored.batch / steps.problem.batch),
                                steps.output(d, finishing)};
    const int64_t lanes = d.rows * d.columns * d.batch;
    if (sum_spec(spec, steps.problem).fusion.any()) {
      launch_helper(detail::ExtendedSumParams{sum, steps.fusion(operands)}, lanes);
    } else {
      launch_helper(sum, lanes);
    }
  }
  if (steps.quantizing) {
    const QuantizePlan::Pointers at{finishing.d, operands.d, operands.d_scales,
                                    scratch(state_->workspace.quantizing)};
    steps.quantizing->for_each_step(
        [&](const detail::QuantizeSpec&, int64_t useful, const auto& step) {
          launch(step(at), sms > 0 ? std::min<int64_t>(useful, sms) : useful, 1);
        });
  }
}

}  // namespace gemmloom
