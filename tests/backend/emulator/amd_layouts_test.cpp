// The layouts of MFMA and WMMA, against tables in the form of AMD's matrix instruction calculator.
#include "backend/emulator/amd_layouts.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace gemmloom::emulator {
namespace {

using detail::Target;
using detail::Type;
using detail::u64;
using Rows = std::vector<std::string>;

/// A table has both sides of one width, and each side's layout depends on its own alone.
std::vector<WaveMultiply> tabled_instructions() {
  std::vector<WaveMultiply> all(amd_instructions.begin(), amd_instructions.end());
  std::erase_if(all, [](const WaveMultiply& instruction) {
    return input_bits(instruction, Side::a) != input_bits(instruction, Side::b);
  });
  return all;
}

/// gfx950 keeps gfx942's instructions, whose tables serve for both.
std::string table_of(const WaveMultiply& instruction) {
  const bool inherited = instruction.target == Target::gfx950 &&
                         instruction.rows * instruction.k * input_bits(instruction) <= 64 * 64;
  if (is_scaled(instruction)) {
    return fmt::format("gfx950_v_mfma_scale_f32_{0}x{0}x{1}_f8f6f4_fp{2}", instruction.rows,
                       instruction.k, input_bits(instruction));
  }
  const std::map<Type, const char*> names{
      {Type::f16, "f16"},           {Type::bf16, "bf16"},        {Type::tf32, "xf32"},
      {Type::f32, "f32"},           {Type::f64, "f64"},          {Type::int8, "i8"},
      {Type::e4m3_fnuz, "fp8_fp8"}, {Type::e5m2_fnuz, "fp8_fp8"}};
  return fmt::format(
      "{0}_v_{1}_{2}_{3}x{3}x{4}_{5}", name_of(inherited ? Target::gfx942 : instruction.target),
      is_cdna(instruction.target) ? "mfma" : "wmma",
      instruction.input == Type::int8 ? "i32" : names.at(sum_type(instruction.input)),
      instruction.rows, instruction.k, names.at(instruction.input));
}

/// "matrix,row,col,lane,register,bit_offset" for each place of each element, sorted as text.
Rows emulated_rows(const WaveMultiply& instruction) {
  Rows rows;
  const auto add = [&](const char* matrix, int row, int column, Seat seat, int bits) {
    rows.push_back(fmt::format("{},{},{},{},{},{}", matrix, row, column, seat.lane,
                               seat.slot * bits / 32, seat.slot * bits % 32));
  };
  for (int row = 0; row < instruction.rows; ++row) {
    for (int k = 0; k < instruction.k; ++k) {
      Seat a = input_seat(instruction, Side::a, row, k);
      Seat b = input_seat(instruction, Side::b, row, k);
      for (int copy = 0; copy < input_copies(instruction); ++copy) {
        add("A", row, k, a, input_bits(instruction));
        add("B", k, row, b, input_bits(instruction));
        a.lane += instruction.rows;
        b.lane += instruction.rows;
      }
    }
    for (int block = 0; is_scaled(instruction) && block < instruction.k / scale_block; ++block) {
      add("SA", row, block, {scale_lane(instruction, row, block), 0}, 8);
      add("SB", block, row, {scale_lane(instruction, row, block), 0}, 8);
    }
    for (int column = 0; column < instruction.rows; ++column) {
      add("D", row, column, sum_seat(instruction, row, column),
          8 * bytes_of(sum_type(instruction.input)));
    }
  }
  std::ranges::sort(rows);
  return rows;
}

Rows table_rows(const std::filesystem::path& table) {
  std::ifstream file(table);
  std::string row;
  std::getline(file, row);
  EXPECT_EQ(row, "matrix,row,col,lane,register,bit_offset") << table;
  Rows rows;
  while (std::getline(file, row)) rows.push_back(row);
  std::ranges::sort(rows);
  return rows;
}

/// FNV-1a of the rows, each ended by a newline.
u64 digest_of(const Rows& rows) {
  u64 digest = 0xcbf2'9ce4'8422'2325;
  for (const std::string& row : rows) {
    for (const char letter : row + '\n') digest = (digest ^ letter) * 0x100'0000'01b3;
  }
  return digest;
}

TEST(AmdLayouts, EqualTheTablesEntryByEntry) {
  const char* given = std::getenv("GEMMLOOM_AMD_LAYOUTS");
  if (given == nullptr) GTEST_SKIP() << "GEMMLOOM_AMD_LAYOUTS names no folder of tables";
  const std::filesystem::path folder = given;
  for (const WaveMultiply& instruction : tabled_instructions()) {
    const std::string table = table_of(instruction);
    EXPECT_EQ(emulated_rows(instruction), table_rows(folder / (table + ".csv")))
        << name_of(instruction.target) << " against " << table;
  }
}

TEST(AmdLayouts, HaveTheDigestsOfTheTables) {
  // Taken from the tables, not from the emulator: all that there are for the library's types.
  const std::map<std::string, u64> digests{
      {"gfx1100_v_wmma_f32_16x16x16_bf16", 0xeebffb89d52a1687},
      {"gfx1100_v_wmma_f32_16x16x16_f16", 0xeebffb89d52a1687},
      {"gfx1201_v_wmma_f32_16x16x16_bf16", 0x7257cbe29405d081},
      {"gfx1201_v_wmma_f32_16x16x16_f16", 0x7257cbe29405d081},
      {"gfx942_v_mfma_f32_16x16x16_bf16", 0x1393b5dd0917ac51},
      {"gfx942_v_mfma_f32_16x16x16_f16", 0x1393b5dd0917ac51},
      {"gfx942_v_mfma_f32_16x16x4_f32", 0xaeaedc397b64c601},
      {"gfx942_v_mfma_f32_16x16x8_xf32", 0x82435129f953f811},
      {"gfx942_v_mfma_f32_32x32x2_f32", 0xd0f8d8272d351369},
      {"gfx942_v_mfma_f32_32x32x4_xf32", 0x26cbb7bb8879ab99},
      {"gfx942_v_mfma_f32_32x32x8_bf16", 0x2293359f61e363d1},
      {"gfx942_v_mfma_f32_32x32x8_f16", 0x2293359f61e363d1},
      {"gfx942_v_mfma_f64_16x16x4_f64", 0x4c8ea2bb29458bf7},
      {"gfx950_v_mfma_f32_16x16x32_bf16", 0x1b442dc96f6149b1},
      {"gfx950_v_mfma_f32_16x16x32_f16", 0x1b442dc96f6149b1},
      {"gfx950_v_mfma_f32_32x32x16_bf16", 0x3c8b2afb7452b3ad},
      {"gfx950_v_mfma_f32_32x32x16_f16", 0x3c8b2afb7452b3ad},
      {"gfx942_v_mfma_f32_16x16x32_fp8_fp8", 0x2a3815e279e0f379},
      {"gfx942_v_mfma_f32_32x32x16_fp8_fp8", 0xcb2567a8b3174135},
      {"gfx942_v_mfma_i32_16x16x32_i8", 0x2a3815e279e0f379},
      {"gfx942_v_mfma_i32_32x32x16_i8", 0xcb2567a8b3174135},
      {"gfx950_v_mfma_i32_16x16x64_i8", 0x18223bd0bcb9b3a1},
      {"gfx950_v_mfma_i32_32x32x32_i8", 0x84f63982dd4eb579},
      {"gfx950_v_mfma_scale_f32_16x16x128_f8f6f4_fp4", 0x065b5ec52dc14235},
      {"gfx950_v_mfma_scale_f32_16x16x128_f8f6f4_fp8", 0xd6fb31cdcd587e61},
      {"gfx950_v_mfma_scale_f32_32x32x64_f8f6f4_fp4", 0xc38fb7b0cb50b6cd},
      {"gfx950_v_mfma_scale_f32_32x32x64_f8f6f4_fp8", 0xe87390f4e86ba485},
  };
  std::map<std::string, u64> unused = digests;
  for (const WaveMultiply& instruction : tabled_instructions()) {
    const std::string table = table_of(instruction);
    ASSERT_TRUE(digests.contains(table)) << table;
    EXPECT_EQ(digest_of(emulated_rows(instruction)), digests.at(table))
        << name_of(instruction.target) << " against " << table;
    unused.erase(table);
  }
  for (const auto& [table, digest] : unused) ADD_FAILURE() << "the emulator lacks " << table;
}

}  // namespace
}  // namespace gemmloom::emulator
