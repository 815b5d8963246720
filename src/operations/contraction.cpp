
#include "operations/tensors.hpp"

namespace gemmloom {
namespace {

using Index = Contraction::Index;
using Term = Contraction::Term;
using enum Contraction::Term;

/// Rough microseconds, which only have to rank the routes.
namespace cost {
constexpr double launch = 4;
/// Twice its time, for a copy takes workspace too.
constexpr double copied_byte = 1.4e-6;
constexpr double scattered_byte = 8 * copied_byte;
/// A tile's sides, and what its ends are worth in depth.
constexpr int64_t tile = 128;
constexpr double byte_of_tile_depth = 2.3e-5;
constexpr double fold_factor = 1.15;
constexpr double impossible = std::numeric_limits<double>::infinity();
}  // namespace cost

enum class Role { batch, rows, columns, depth };

Role role_of(const Index& index) {
  if (!index.in[d]) return Role::depth;
  return !index.in[b] ? Role::rows : !index.in[a] ? Role::columns : Role::batch;
}

bool steps_as_one(const Index& outer, const Index& inner, Term term) {
  return outer.strides[term] == inner.extent * inner.strides[term];
}

/// A run of indices that one stride serves, in each tensor that is not copied or folded.
struct Level {
  std::size_t first = 0, end = 0;
  int64_t extent = 1;
};

/// One way to compute a contraction: some copies, and a batched GEMM for each turn of the loops.
struct Route {
  Contraction of;
  unsigned copies = 0;  // a bit for each term
  bool folds_a = false;
  Level rows{}, columns{}, depth{}, batch{};
  std::vector<Level> loops{};
  double cost = cost::impossible;

  [[nodiscard]] bool copied(Term term) const { return (copies >> term & 1) != 0; }
  [[nodiscard]] DType dtype(Term term) const { return term <= b ? of.input : of.output; }
  [[nodiscard]] int64_t stride(const Level& level, Term term) const {
    return level.first == level.end ? 0 : of.indices[level.end - 1].strides[term];
  }
  [[nodiscard]] int64_t launches() const {
    int64_t count = 1;
    for (const Level& loop : loops) count *= loop.extent;
    return count;
  }

  [[nodiscard]] ConstView matrices(Term term, int64_t turn = 0) const {
    int64_t offset = 0;
    for (const Level& loop : loops) {
      offset += turn % loop.extent * stride(loop, term);
      turn /= loop.extent;
    }
    const Level& down = term == b ? depth : rows;
    const Level& across = term == a ? depth : columns;
    return {static_cast<const std::byte*>(of.data[term]) + offset * element_bytes(dtype(term)),
            dtype(term),
            down.extent,
            across.extent,
            stride(down, term),
            stride(across, term),
            batch.extent,
            stride(batch, term)};
  }

  /// A level as A sees it: axes with outputs only, the slowest first.
  [[nodiscard]] std::vector<Fold::Axis> axes_in_a(const Level& level) const {
    std::vector<Fold::Axis> axes;
    for (std::size_t i = level.first; i < level.end; ++i) {
      const Index& index = of.indices[i];
      if (i == level.first || !steps_as_one(of.indices[i - 1], index, a)) axes.emplace_back();
      axes.back().extent = axes.back().outputs *= index.extent;
      axes.back().stride = index.strides[a];
    }
    return axes;
  }

  [[nodiscard]] std::optional<Fold> fold() const {
    Fold fold{.transposed = stride(depth, a) != 1};
    if (fold.transposed && stride(rows, a) != 1) return std::nullopt;
    fold.axes = axes_in_a(fold.transposed ? depth : rows);
    if (fold.present()) {
      fold.images = fold.axes.front().extent;
      fold.image_stride = fold.axes.front().stride;
      fold.axes.erase(fold.axes.begin());
    }
    std::vector<Fold::Axis> features = axes_in_a(fold.transposed ? rows : depth);
    fold.channels = features.back().extent;
    features.pop_back();
    for (Fold::Axis& axis : features) {
      std::swap(axis.outputs, axis.taps);
      fold.axes.push_back(axis);
    }
    const bool turns_align = std::ranges::all_of(loops, [&](const Level& loop) {
      return stride(loop, a) * element_bytes(of.input) % detail::vector_bytes == 0;
    });
    if (!turns_align || why_not_fold(fold, matrices(a)) != nullptr) return std::nullopt;
    return fold;
  }
};

double bytes_of(const Route& route, Term term) {
  double bytes = element_bytes(route.dtype(term));
  for (const Index& index : route.of.indices)
    bytes *= index.in[term] ? static_cast<double>(index.extent) : 1;
  return bytes;
}

double cost_of_copies(const Route& route) {
  double total = 0;
  for (const Term term : {a, b, d, c})
    total += route.copied(term) ? cost::launch + bytes_of(route, term) * cost::copied_byte : 0;
  return total;
}

double cost_of_tiles(double tiles, int64_t depth, DType input) {
  return tiles * static_cast<double>(depth + cost::tile) * element_bytes(input) *
         cost::byte_of_tile_depth;
}

double cost_of_products(const Route& route) {
  const auto tiles = [](const Level& side) {
    return static_cast<double>(ceil_div(side.extent, cost::tile));
  };
  const auto launches = static_cast<double>(route.launches());
  double total = cost_of_tiles(
      tiles(route.rows) * tiles(route.columns) * launches * static_cast<double>(route.batch.extent),
      route.depth.extent, route.of.input);
  if (route.folds_a) total *= route.fold() ? cost::fold_factor : cost::impossible;
  for (const Term term : {a, b, d}) {
    if (route.copied(term) || (term == a && route.folds_a) || has_lines(route.matrices(term)))
      continue;
    total += term == d ? bytes_of(route, d) * cost::scattered_byte : cost::impossible;
  }
  return total + launches * cost::launch;
}

/// Sorts the indices so that each level is a run of them, and gives the levels of each role.
std::array<std::vector<Level>, 4> find_levels(Route& route) {
  std::vector<Index>& indices = route.of.indices;
  std::ranges::sort(indices, {}, [&](const Index& index) {
    Term guide = index.in[d] ? d : a;
    for (const Term term : {a, b, d}) {
      if (index.in[term] && !route.copied(term)) guide = term;
    }
    return std::tuple(role_of(index), -index.strides[guide], -index.strides[d]);
  });
  std::array<std::vector<Level>, 4> by_role;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const Role role = role_of(indices[i]);
    std::vector<Level>& levels = by_role.at(static_cast<std::size_t>(role));
    // A depth past the limit is refused later, with a message.
    bool joins = !levels.empty() &&
                 (role == Role::depth || levels.back().extent * indices[i].extent <= max_extent);
    for (const Term term : {a, b, d, c}) {
      const bool free = route.copied(term) || (term == a && route.folds_a && role != Role::batch);
      joins = joins && (free || steps_as_one(indices[i - 1], indices[i], term));
    }
    if (!joins) levels.push_back({i, i, 1});
    levels.back().end = i + 1;
    levels.back().extent *= indices[i].extent;
  }
  return by_role;
}

/// Whether each level that a fold does not take apart is one stride in A.
bool outer_levels_suit_a(const Route& route) {
  const auto suits = [&](const Level& level) { return route.axes_in_a(level).size() <= 1; };
  return !route.folds_a || (suits(route.batch) && std::ranges::all_of(route.loops, suits));
}

/// Tries each level of rows against each of columns. The others become the batch and the loops.
void try_levels(Route route, Route& best) {
  auto [batches, rows, columns, depths] = find_levels(route);
  if (depths.size() > 1) return;
  if (!depths.empty()) route.depth = depths.front();
  for (std::vector<Level>* side : {&rows, &columns}) {
    if (side->empty()) side->emplace_back();
  }
  for (const Level& row_level : rows) {
    for (const Level& column_level : columns) {
      route.rows = row_level;
      route.columns = column_level;
      route.loops = batches;
      for (const std::vector<Level>* side : {&rows, &columns}) {
        for (const Level& level : *side) {
          if (&level != &row_level && &level != &column_level) route.loops.push_back(level);
        }
      }
      route.batch = {};
      const auto longest = std::ranges::max_element(route.loops, {}, &Level::extent);
      if (longest != route.loops.end()) {
        route.batch = *longest;
        route.loops.erase(longest);
      }
      if (!outer_levels_suit_a(route)) continue;
      route.cost = cost_of_copies(route) + cost_of_products(route);
      if (route.cost < best.cost) best = route;
    }
  }
}

Contraction exchange_factors(Contraction contraction) {
  std::swap(contraction.data[a], contraction.data[b]);
  for (Index& index : contraction.indices) {
    std::swap(index.in[a], index.in[b]);
    std::swap(index.strides[a], index.strides[b]);
  }
  return contraction;
}

/// What the products cost where each role is one level, which no route can beat.
double least_cost(const Contraction& contraction) {
  std::array<int64_t, 4> extents{1, 1, 1, 1};
  for (const Index& index : contraction.indices)
    extents.at(static_cast<std::size_t>(role_of(index))) *= index.extent;
  const auto [batch, rows, columns, depth] = extents;
  const int64_t tiles = batch * ceil_div(rows, cost::tile) * ceil_div(columns, cost::tile);
  return cost::launch + cost_of_tiles(static_cast<double>(tiles), depth, contraction.input);
}

Route choose_route(const Contraction& contraction, bool reads_c) {
  const double least = least_cost(contraction);
  Route best;
  Route plain{contraction};
  for (; plain.copies < 1U << (reads_c ? terms : c); ++plain.copies) {
    const auto may_win = [&] { return least + cost_of_copies(plain) < best.cost; };
    if (may_win()) try_levels(plain, best);
    if (may_win() && !plain.copied(a)) try_levels({contraction, plain.copies, true}, best);
    if (may_win() && !plain.copied(b)) {
      const unsigned exchanged =
          plain.copied(a) ? plain.copies ^ (1U << a | 1U << b) : plain.copies;
      try_levels({exchange_factors(contraction), exchanged, true}, best);
    }
  }
  return best;
}

/// Moves a term to the workspace, in the order of the route's levels. Gives it as it was and is.
std::pair<ConstTensor, ConstTensor> relocate(Program& program, Route& route, Term term) {
  const Level& line = term <= b ? route.depth : route.columns;
  std::vector<Level> levels = route.loops;
  levels.insert(levels.end(), {route.batch, term == b ? route.columns : route.rows, line});
  std::vector<Index*> order;
  ConstTensor before{route.of.data[term], route.dtype(term)};
  for (const Level& level : levels) {
    for (std::size_t i = level.first; i < level.end; ++i) {
      Index& index = route.of.indices[i];
      if (!index.in[term]) continue;
      order.push_back(&index);
      before.shape.push_back(index.extent);
      before.strides.push_back(index.strides[term]);
    }
  }
  ConstTensor after =
      reserve_tensor(program, before.dtype, before.shape, term <= b ? line.end - line.first : 0);
  route.of.data[term] = after.data;
  for (std::size_t i = 0; i < order.size(); ++i) order[i]->strides[term] = after.strides[i];
  return {std::move(before), std::move(after)};
}

void add_route(Program& program, Route route, Options options) {
  const double results = bytes_of(route, d) / element_bytes(route.of.output);
  const auto depth = static_cast<double>(std::max<int64_t>(route.depth.extent, 1));
  if (program.device().emulated()) check_emulator_limit(results * depth, options.emulator_limit);
  for (const Term term : {a, b, c}) {
    if (!route.copied(term)) continue;
    const auto [given, copy] = relocate(program, route, term);
    add_permute(program, given, copy);
  }
  const auto [result, stored] =
      route.copied(d) ? relocate(program, route, d) : std::pair<ConstTensor, ConstTensor>();
  const std::optional<Fold> fold = route.folds_a ? route.fold() : std::nullopt;
  for (int64_t turn = 0; turn < route.launches(); ++turn) {
    const ConstView left = route.matrices(a, turn), right = route.matrices(b, turn);
    const View to = writable(route.matrices(d, turn));
    if (options.beta != 0) options.c = route.matrices(c, turn);
    program.add_product(
        fold ? describe(*fold, left, right, to, options) : describe(left, right, to, options),
        operands_of(left, right, to, options), options);
  }
  if (route.copied(d)) add_permute(program, stored, result);
}

std::uint64_t bits_of_one(DType dtype) {
  if (dtype == DType::bf16) return 0x3f80;
  return dtype == DType::f16 ? 0x3c00 : dtype == DType::f32 ? 0x3f80'0000 : 0x3ff0'0000'0000'0000;
}

/// Sums A over the indices that it alone has, as its product with a vector of ones.
void sum_lone_indices(Program& program, Contraction& whole, const Options& options) {
  const auto lone = [](const Index& index) { return !index.in[b] && !index.in[d]; };
  if (std::ranges::none_of(whole.indices, lone)) return;
  std::ranges::sort(whole.indices, {}, [](const Index& index) { return index.strides[a]; });
  Contraction sum{{}, {whole.data[a]}, whole.input, whole.input};
  int64_t ones = 1, sums = 1;
  for (Index& index : whole.indices) {
    if (!index.in[a]) continue;
    const Term other = lone(index) ? b : d;
    int64_t& count = lone(index) ? ones : sums;
    Index& own = sum.indices.emplace_back(Index{index.extent, {true}, {index.strides[a]}});
    own.in[other] = true;
    own.strides[other] = index.strides[a] = count;
    count *= index.extent;
  }
  std::erase_if(whole.indices, lone);
  if (ones > max_extent) refuse("a sum cannot have 2^31 terms or more");
  const ConstTensor vector = reserve_tensor(program, whole.input, {ones});
  add_permute(program, {nullptr, whole.input, {0}, {0}}, vector, bits_of_one(whole.input));
  sum.data[b] = vector.data;
  sum.data[d] = whole.data[a] = reserve_tensor(program, whole.input, {sums}).data;
  add_route(program, choose_route(sum, false),
            {.max_sms = options.max_sms, .emulator_limit = options.emulator_limit});
}

}  // namespace

void add_contraction(Program& program, Contraction contraction, const Options& options) {
  std::vector<Index>& indices = contraction.indices;
  std::erase_if(indices, [](const Index& index) { return index.extent == 1; });
  const auto empty = [](const Index& index) { return index.extent == 0; };
  if (std::ranges::any_of(indices, [&](const Index& index) { return empty(index) && index.in[d]; }))
    return;
  if (std::ranges::any_of(indices, empty)) {
    std::erase_if(indices, [](const Index& index) { return !index.in[d]; });
    for (Index& index : indices) index.strides[a] = index.strides[b] = 0;
    indices.push_back({0, {true, true}});
  }
  for (int factor = 0; factor < 2; ++factor) {
    sum_lone_indices(program, contraction, options);
    contraction = exchange_factors(std::move(contraction));
  }
  add_route(program, choose_route(contraction, options.beta != 0), options);
}

}  // namespace gemmloom
