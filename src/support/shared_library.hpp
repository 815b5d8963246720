// Vendors' libraries are opened at run time, so that gemmloom loads where they are absent.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace gemmloom {

/// Never closed: threads and exit handlers may still be inside it.
class SharedLibrary {
 public:
  /// Opens the first of `names` that the loader accepts, if any.
  SharedLibrary(std::initializer_list<std::string> names);

  [[nodiscard]] bool loaded() const { return handle_ != nullptr; }
  /// Whether no name was found at all, as against found and broken.
  [[nodiscard]] bool absent() const { return !loaded() && absent_; }
  /// The loader's reason, if not loaded.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  /// Both throw an Error with the loader's reason.
  [[nodiscard]] void* symbol(const char* name) const;
  [[nodiscard]] std::filesystem::path file() const;

 private:
  void require_loaded() const;

  void* handle_ = nullptr;
  std::string failure_;
  bool absent_ = false;
};

}  // namespace gemmloom

#define GEMMLOOM_QUOTE(name) #name

/// The function called `name` from `library`, looked up once.
#define GEMMLOOM_IMPORT_AS(library, Pointer, name)                                 \
  ([] {                                                                            \
    static const auto address = reinterpret_cast<Pointer>((library).symbol(name)); \
    return address;                                                                \
  }())

/// The same, with the type, and any _v2 in the name, from the vendor's header.
#define GEMMLOOM_IMPORT(library, function) \
  GEMMLOOM_IMPORT_AS(library, decltype(&(function)), GEMMLOOM_QUOTE(function))
