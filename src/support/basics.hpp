// What all host code uses: the commonest of the standard library, and the two ways to give up.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "gemmloom/gemmloom.hpp"

namespace gemmloom {

using std::int64_t;

/// For the caller's mistakes.
template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> text, Values&&... values) {
  throw InvalidArgument(fmt::format(text, std::forward<Values>(values)...));
}

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> text, Values&&... values) {
  throw Error(fmt::format(text, std::forward<Values>(values)...));
}

}  // namespace gemmloom
