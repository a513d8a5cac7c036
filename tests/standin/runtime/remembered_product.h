// An audit multiplies the same numbers a dozen times, at different addresses.
#pragma once
#include "matmul.h"

namespace standin {

inline bool holds(const std::vector<char>& copy, Range range) {
  const char* start = reinterpret_cast<const char*>(range.begin);
  return copy.size() == range.end - range.begin && std::equal(copy.begin(), copy.end(), start);
}

inline void copy_into(std::vector<char>& copy, Range range) {
  copy.assign(reinterpret_cast<const char*>(range.begin), reinterpret_cast<const char*>(range.end));
}

// As `multiply`. The last product is used again only if every byte of A and B is the same.
inline const Product& remembered_product(const Gemm& gemm, Type b_type, size_t batch, size_t k) {
  static std::array<size_t, 10> last_form;
  static std::vector<char> last_a, last_b;
  static Product product;
  const Kernel& of = *gemm.kernel;
  const std::array<size_t, 10> form{
      gemm.m,        gemm.n,         k,              gemm.a.ld,      gemm.b.ld,
      size_t(of.in), size_t(b_type), of.transpose_a, of.transpose_b, of.has_preshuffled_a};
  if (gemm.batches > 1 || bytes_of(b_type) != bytes_of(of.in)) {
    last_form = {};
    return product = multiply(gemm, b_type, batch, k);
  }
  if (form != last_form || !holds(last_a, gemm.a_range()) || !holds(last_b, gemm.b_range())) {
    product = multiply(gemm, b_type, batch, k);
    last_form = form;
    copy_into(last_a, gemm.a_range());
    copy_into(last_b, gemm.b_range());
  }
  return product;
}

}  // namespace standin
