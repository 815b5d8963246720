// The smallest use of the C++ interface. Its matrices are in host memory, so it asks for the
// emulator; with pointers from cudaMalloc, leave `emulate` out.
#include <cstdio>
#include <gemmloom/gemmloom.hpp>

int main() try {
  using gemmloom::DType;
  const float a[] = {1, 2, 3, 4, 5, 6};
  const float b[] = {7, 8, 9, 10, 11, 12};
  float d[4];
  // A view is: data, type, rows, columns, row stride, column stride.
  gemmloom::matmul({a, DType::f32, 2, 3, 3, 1}, {b, DType::f32, 3, 2, 2, 1},
                   {d, DType::f32, 2, 2, 2, 1}, {.emulate = true});
  std::printf("%g %g\n%g %g\n", d[0], d[1], d[2], d[3]);
  return 0;
} catch (const gemmloom::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
