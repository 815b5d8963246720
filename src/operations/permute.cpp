#include "operations/tensors.hpp"

#include "plan/sources.hpp"
#include "problem/sheet.hpp"

namespace gemmloom {
namespace {

using detail::FastDivisor;
using detail::PermuteReads;
using detail::vector_bytes;

/// Strides count bytes.
struct Dimension {
  int64_t extent = 1, readable = 1, from_stride = 0, to_stride = 0;

  [[nodiscard]] bool padded() const { return readable < extent; }
};

/// At least two, as few as can be, with X first and Y second.
std::vector<Dimension> dimensions_of(const ConstTensor& from, const ConstTensor& to) {
  const int size = element_bytes(to.dtype);
  std::vector<Dimension> all;
  for (std::size_t i = 0; i < to.shape.size(); ++i) {
    const Dimension next{to.shape[i], std::min(from.shape[i], to.shape[i]), from.strides[i] * size,
                         to.strides[i] * size};
    if (next.extent > 1 || next.padded()) all.push_back(next);
  }
  // Only X can be padded.
  std::ranges::sort(all, {}, [](const Dimension& of) { return of.padded() ? 0 : of.to_stride; });
  std::vector<Dimension> merged;
  for (const Dimension& next : all) {
    Dimension* last = merged.empty() ? nullptr : &merged.back();
    if (last != nullptr && !last->padded() && last->extent * next.extent <= max_extent &&
        next.from_stride == last->extent * last->from_stride &&
        next.to_stride == last->extent * last->to_stride) {
      last->readable = last->extent *= next.extent;
    } else {
      merged.push_back(next);
    }
  }
  merged.resize(std::max<std::size_t>(merged.size(), 2));
  const auto nearest = std::ranges::min_element(merged, {}, [](const Dimension& of) {
    return of.readable > 1 && of.from_stride > 0 ? of.from_stride : INT64_MAX;
  });
  if (nearest != merged.begin()) std::rotate(merged.begin() + 1, nearest, nearest + 1);
  return merged;
}

/// Whether the first `count` elements along one dimension are whole, aligned vectors everywhere.
bool has_vectors(const ConstTensor& tensor, const std::vector<Dimension>& dimensions,
                 int64_t Dimension::*stride, const Dimension& along, int64_t count) {
  const int size = element_bytes(tensor.dtype);
  return along.*stride == size && count * size % vector_bytes == 0 &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % vector_bytes == 0 &&
         std::ranges::all_of(dimensions, [&](const Dimension& other) {
           return &other == &along || other.*stride % vector_bytes == 0;
         });
}

detail::PermuteParams::TiledDimension tiled(const Dimension& dimension, int piece, int most_lanes) {
  const auto pieces = static_cast<u32>(ceil_div<int64_t>(dimension.extent, piece));
  const u32 lanes = std::min<u32>(std::bit_ceil(pieces), most_lanes);
  return {FastDivisor::of(ceil_div(pieces, lanes)), static_cast<u32>(dimension.extent),
          static_cast<u32>(std::countr_zero(lanes)), dimension.from_stride, dimension.to_stride};
}

/// The most lanes of a tile that lie along X. A wave must cover whole sectors of both tensors.
int lanes_along_x(const detail::PermuteSpec& spec, bool transposes) {
  if (!transposes) return detail::helper_threads;
  if (!spec.writes_vectors) return 16;
  return spec.reads == PermuteReads::along_y ? 8 : 2;
}

}  // namespace

ConstTensor reserve_tensor(Program& program, DType dtype, TensorSizes shape,
                           std::size_t line_rank) {
  const int size = element_bytes(dtype);
  TensorSizes strides(shape.size());
  int64_t elements = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    strides[i] = elements;
    elements *= shape[i];
    if (i + line_rank == shape.size()) elements = round_up<int64_t>(elements, vector_bytes / size);
  }
  return {program.reserve(elements * size), dtype, std::move(shape), std::move(strides)};
}

void add_permute(Program& program, const ConstTensor& from, const ConstTensor& to,
                 std::uint64_t padding) {
  if (element_count(to.shape) == 0) return;
  const std::vector<Dimension> dimensions = dimensions_of(from, to);
  const Dimension& x = dimensions[0];
  const Dimension& y = dimensions[1];

  detail::PermuteSpec spec{static_cast<detail::u8>(element_bytes(to.dtype)),
                           has_vectors(to, dimensions, &Dimension::to_stride, x, x.extent)};
  if (spec.writes_vectors &&
      has_vectors(from, dimensions, &Dimension::from_stride, x, x.readable)) {
    spec.reads = PermuteReads::along_x;
  } else if (has_vectors(from, dimensions, &Dimension::from_stride, y, y.extent)) {
    spec.reads = PermuteReads::along_y;
  }

  detail::PermuteParams params{};
  params.padding = padding;
  params.readable_x = static_cast<u32>(x.readable);
  const bool transposes = y.from_stride > 0 && y.from_stride < x.from_stride;
  params.x = tiled(x, spec.piece_x(), lanes_along_x(spec, transposes));
  params.y = tiled(y, spec.piece_y(), detail::helper_threads >> params.x.lane_bits);
  int64_t tiles = int64_t{params.x.tiles.value} * params.y.tiles.value;
  for (std::size_t i = 2; i < dimensions.size(); ++i) {
    const Dimension& outer = dimensions[i];
    params.outer[params.outer_rank++] = {FastDivisor::of(static_cast<u32>(outer.extent)),
                                         outer.from_stride, outer.to_stride};
    tiles *= outer.extent;
  }
  if (tiles > max_extent) {
    throw InvalidArgument("a tensor of the shape " + shape_text(to.shape) +
                          " is too large to copy in one call: do it in parts");
  }
  const int64_t lanes = tiles << (params.x.lane_bits + params.y.lane_bits);
  params.lanes = static_cast<u64>(lanes);

  Device& device = program.device();
  const KernelSource kernel = permute_source(device.chip().target, spec);
  if (!device.dry())
    record([&] { return Fields{{"op", "permute"}, {"dtype", std::string(name_of(to.dtype))}}; });
  program.add(kernel, ceil_div<int64_t>(lanes, detail::helper_threads),
              [params, source = from.data, target = to.data](const Program::Places& places) {
                detail::PermuteParams placed = params;
                placed.from = places.global(source);
                placed.to = places.global(target);
                return placed;
              });
}

std::vector<KernelSource> permute_sources(const Fields& row, Target target) {
  const auto size = static_cast<detail::u8>(element_bytes(parse_dtype(word(row, "dtype", "bf16"))));
  std::vector<KernelSource> all{permute_source(target, {size, true, PermuteReads::along_x})};
  for (const bool writes_vectors : {false, true}) {
    for (const PermuteReads reads : {PermuteReads::elements, PermuteReads::along_y})
      all.push_back(permute_source(target, {size, writes_vectors, reads}));
  }
  return all;
}

}  // namespace gemmloom
