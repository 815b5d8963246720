#include "select/tuning.hpp"

#include <nlohmann/json.hpp>

#include "support/files.hpp"

namespace gemmloom {
namespace {

using Json = nlohmann::ordered_json;

void require(bool holds, std::string_view rule) {
  if (!holds) throw Error(std::string(rule));
}

/// Copying a document recurses, and the parser copies.
void check_depth(std::string_view text) {
  constexpr int most = 32;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    if (depth > most) fail("it nests more than {} deep", most);
  }
}

void check_version(const Json& document) {
  require(document.contains("format_version"), "it has no format_version");
  const Json& version = document.at("format_version");
  require(version == tuning_format_version,
          fmt::format("its format_version is {}, and this gemmloom reads only {}", version.dump(),
                      tuning_format_version));
}

CutOffs read_cut_offs(const Json& given) {
  require(given.is_object(), "a chip's cut_offs must be an object, such as {\"very_large\": 18}");
  CutOffs cut_offs;
  for (const auto& [name, value] : given.items()) {
    double* field = name == "small"        ? &cut_offs.small
                    : name == "large"      ? &cut_offs.large
                    : name == "very_large" ? &cut_offs.very_large
                                           : nullptr;
    require(field != nullptr,
            fmt::format("unknown cut-off '{}': use small, large, very_large", name));
    require(value.is_number(), fmt::format("the cut-off {} must be a number", name));
    *field = value.get<double>();
  }
  require(0 <= cut_offs.small && cut_offs.small <= cut_offs.large &&
              cut_offs.large <= cut_offs.very_large,
          fmt::format("cut-offs must rise from 0, but small is {}, large {} and very_large {}",
                      cut_offs.small, cut_offs.large, cut_offs.very_large));
  return cut_offs;
}

ProductKey read_key(const Json& product) {
  ProductKey key;
  for (const auto& [name, value] : product.items()) {
    if (value == false) continue;
    key[name] = value.is_string()   ? value.get<std::string>()
                : value.is_number() ? fmt::format("{}", value.get<double>())  // 16.0 is 16
                : value == true     ? "1"
                                    : value.dump();
  }
  return key_from(key);
}

bool is_for(const Json& entry, const TuningEntry& other) {
  try {
    return entry.at("chip") == other.chip && read_key(entry.at("product")) == other.product;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Tuning::Tuning(const std::filesystem::path& file)
    : Tuning(read_file(file, max_tuning_bytes), file.string()) {}

Tuning::Tuning(std::string_view text, std::string file) : file_(std::move(file)) {
  try {
    check_depth(text);
    const Json document = Json::parse(text);
    check_version(document);
    const Json cut_offs = document.value("cut_offs", Json::object());
    require(cut_offs.is_object(), "cut_offs must be an object, by chip");
    for (const auto& [chip, given] : cut_offs.items()) chips_[chip].cut_offs = read_cut_offs(given);

    const Json entries = document.value("entries", Json::array());
    require(entries.is_array(), "entries must be a list");
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const Json& entry = entries[i];
      require(entry.is_object() && entry.value("chip", Json()).is_string() &&
                  entry.value("product", Json()).is_object() &&
                  entry.value("config", Json()).is_string(),
              fmt::format("entry {} needs a chip, a product and a config", i + 1));
      try {
        const ProductKey key = read_key(entry.at("product"));
        chips_[entry.at("chip")].entries[key].config = entry.at("config");
        if (const Json device = entry.value("device", Json()); device.is_string())
          by_device_[device].entries[key].config = entry.at("config");
      } catch (const Error& error) {
        unmatchable_.push_back(fmt::format("entry {}: {}", i + 1, error.what()));
      }
    }
  } catch (const std::exception& error) {
    fail("{} cannot be used as a tuning file: {}", file_, error.what());
  }
}

CutOffs Tuning::cut_offs(const Chip& chip) const {
  const auto found = chips_.find(chip.name);
  return found == chips_.end() ? CutOffs{} : found->second.cut_offs;
}

std::optional<std::string> Tuning::find(const Chip& chip, const Problem& problem,
                                        int max_sms) const {
  if (!warned_.test_and_set()) {
    for (const std::string& entry : unmatchable_)
      fmt::print(stderr, "gemmloom: {}: skipping {}\n", file_, entry);
    for (const auto& [name, other] : chips_) {
      if (name == chip.name || (!chip.has_own_row && by_device_.contains(chip.device))) continue;
      fmt::print(stderr, "gemmloom: {}: skipping what is tuned for {}, since this chip is {}\n",
                 file_, name, chip.name);
    }
  }
  const Entry* entry = entry_for(chip, problem, max_sms);
  return entry != nullptr ? std::optional(entry->config) : std::nullopt;
}

const Tuning::Entry* Tuning::entry_for(const Chip& chip, const Problem& problem,
                                       int max_sms) const {
  const auto among = [&](const std::map<std::string, ForChip>& all,
                         const std::string& name) -> const Entry* {
    const auto own = all.find(name);
    if (own == all.end()) return nullptr;
    const auto found = own->second.entries.find(key_of(problem, max_sms));
    return found != own->second.entries.end() ? &found->second : nullptr;
  };
  // Unlike cards share an architecture's name, so what was measured on this one comes first.
  const Entry* measured_here =
      chip.has_own_row || chip.device.empty() ? nullptr : among(by_device_, chip.device);
  return measured_here != nullptr ? measured_here : among(chips_, chip.name);
}

void Tuning::skip(const Chip& chip, const Problem& problem, int max_sms,
                  std::string_view cause) const {
  if (entry_for(chip, problem, max_sms)->warned.test_and_set()) return;
  fmt::print(stderr, "gemmloom: {}: skipping the entry for {}x{}x{}, which no longer applies: {}\n",
             file_, problem.m, problem.n, problem.k, cause);
}

std::string with_entry(std::string_view text, const std::string& file, const TuningEntry& entry) {
  Json document = {{"format_version", tuning_format_version}};
  if (!text.empty()) {
    const Tuning checked(text, file);
    document = Json::parse(text);
  }
  Json entries = Json::array();
  for (const Json& other : document.value("entries", Json::array())) {
    if (!is_for(other, entry)) entries.push_back(other);
  }
  entries.push_back({{"chip", entry.chip},
                     {"product", entry.product},
                     {"config", entry.config},
                     {"device", entry.device},
                     {"time_us", entry.time_us}});
  document["entries"] = entries;
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

const Tuning& tuning_in_use() {
  // Never destroyed: other threads may still be choosing at exit.
  static const Tuning* tuning = [] {
    const char* file = std::getenv(tuning_variable);
    try {
      return file == nullptr || *file == '\0' ? new Tuning : new Tuning(file);
    } catch (const Error& error) {
      fail("{}: {}", tuning_variable, error.what());
    }
  }();
  return *tuning;
}

}  // namespace gemmloom
