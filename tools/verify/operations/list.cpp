// A list of unrelated products.
#include <fmt/format.h>

#include "operations/operations.hpp"
#include "verify/operations/given.hpp"

namespace gemmloom::tools {

Operation parse_list(const Fields& fields) {
  const std::string shared = "out_dtype layout alpha activation";
  const Given given(fields, "sizes " + shared);
  std::vector<Workload> parts;
  for (const std::string& item : items_of(given.text("sizes"))) {
    const TensorSizes sizes = Given::sizes_of(item, "each of M, N and K in sizes");
    if (sizes.size() != 3) {
      throw Error(fmt::format("sizes must list products such as 64x32x128, not '{}'", item));
    }
    parts.push_back(given.product(sizes[0], sizes[1], sizes[2], shared));
  }
  if (parts.empty()) throw Error("sizes must list products, such as 64x32x128,8x8x8");
  Operation list = named(given, fmt::format("of {} products,", parts.size()), parts[0].problem);
  for (const Workload& part : parts) list.multiply_adds += multiply_adds(part);
  list.parts = parts;
  list.bind = [count = parts.size()](Program& program, const Stage& stage, int set,
                                     Options options) {
    std::vector<ListedProduct> products;
    for (std::size_t i = 0; i < count; ++i) {
      const Fixture& part = stage.part(i);
      products.push_back(
          {part.view(Role::a, set), part.view(Role::b, set), part.view(Role::d, set)});
    }
    options.alpha = stage.result().workload().alpha;
    options.activation = stage.result().workload().problem.activation;
    add_list(program, products, options);
  };
  return list;
}

}  // namespace gemmloom::tools
