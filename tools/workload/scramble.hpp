// Random numbers that are the same everywhere. The GPUs' compilers take this text too.
#pragma once

namespace gemmloom::tools::plain {

using Word = unsigned long long;

/// SplitMix64's output function.
inline Word scramble(Word word) {
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

}  // namespace gemmloom::tools::plain
