// A tuning file: measured choices for some products, and the cut-offs of the size classes.
#pragma once

#include <atomic>
#include <filesystem>

#include "problem/fields.hpp"
#include "select/intensity.hpp"

namespace gemmloom {

constexpr int tuning_format_version = 1;
constexpr std::size_t max_tuning_bytes = 64 << 20;
constexpr const char* tuning_variable = "GEMMLOOM_TUNING_FILE";

class Tuning {
 public:
  /// Changes no choice.
  Tuning() = default;
  /// Each throws an Error that names the file and the cause, unless it is a tuning file.
  explicit Tuning(const std::filesystem::path& file);
  Tuning(std::string_view text, std::string file);

  [[nodiscard]] CutOffs cut_offs(const Chip& chip) const;

  /// A configuration, as text. The first call warns of entries for other chips, or for no product.
  [[nodiscard]] std::optional<std::string> find(const Chip& chip, const Problem& problem,
                                                int max_sms) const;
  /// Warns, once, that what `find` gave cannot be used.
  void skip(const Chip& chip, const Problem& problem, int max_sms, std::string_view cause) const;

 private:
  struct Entry {
    std::string config;
    mutable std::atomic_flag warned;
  };
  struct ForChip {
    CutOffs cut_offs;
    std::map<ProductKey, Entry> entries;
  };

  [[nodiscard]] const Entry* entry_for(const Chip& chip, const Problem& problem, int max_sms) const;

  std::string file_;
  std::map<std::string, ForChip> chips_, by_device_;
  std::vector<std::string> unmatchable_;
  mutable std::atomic_flag warned_;
};

struct TuningEntry {
  std::string chip;
  ProductKey product;
  std::string config;
  /// What it was measured on, and took.
  std::string device;
  double time_us = 0;
};

/// The `text` of a tuning file, or of none, with `entry` in place of any for its chip and product.
/// All else is kept. Throws as Tuning does.
std::string with_entry(std::string_view text, const std::string& file, const TuningEntry& entry);

/// The one that `tuning_variable` names, if it names any. A process reads it once.
const Tuning& tuning_in_use();

}  // namespace gemmloom
