#include "jit/compile.hpp"

#include <elf.h>

namespace gemmloom::jit {
namespace {

std::string_view slice(std::string_view image, std::size_t offset, std::size_t bytes) {
  if (offset > image.size() || bytes > image.size() - offset)
    fail("a compiled kernel is not a whole ELF file");
  return image.substr(offset, bytes);
}

template <class Record>
Record read(std::string_view table, std::size_t index, std::size_t first = 0) {
  Record record{};
  std::memcpy(&record, slice(table, first + index * sizeof record, sizeof record).data(),
              sizeof record);
  return record;
}

}  // namespace

std::string_view symbol_bytes(std::string_view image, std::string_view name) {
  const auto file = read<Elf64_Ehdr>(image, 0);
  const auto section = [&](std::size_t i) { return read<Elf64_Shdr>(image, i, file.e_shoff); };
  for (std::size_t i = 0; i < file.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    if (table.sh_type != SHT_SYMTAB) continue;
    const Elf64_Shdr strings = section(table.sh_link);
    for (std::size_t j = 0; j < table.sh_size / sizeof(Elf64_Sym); ++j) {
      const auto symbol = read<Elf64_Sym>(image, j, table.sh_offset);
      const std::string_view rest =
          slice(image, strings.sh_offset + symbol.st_name, strings.sh_size - symbol.st_name);
      if (symbol.st_shndx == SHN_UNDEF || rest.substr(0, rest.find('\0')) != name) continue;
      const Elf64_Shdr home = section(symbol.st_shndx);
      return slice(image, home.sh_offset + symbol.st_value - home.sh_addr, symbol.st_size);
    }
  }
  return {};
}

}  // namespace gemmloom::jit
