// Decodes the argument buffers that Tensile's ContractionSolution.cpp packs.
#pragma once
#include "gemm.h"

namespace standin {

// The buffer has no padding, and must be used up exactly: that is what exposes a new layout.
class Arguments {
 public:
  Arguments(const Kernel& kernel, const void* buffer, size_t bytes)
      : kernel(kernel), next_(static_cast<const char*>(buffer)), left_(bytes) {}

  template <class... Fields>
  void read(Fields&... fields) {
    (std::memcpy(&fields, take(sizeof fields), sizeof fields), ...);
  }
  void read_strides(Matrix& matrix) { read(matrix.ld, matrix.batch_stride); }
  uint32_t word() { return load<uint32_t>(take(sizeof(uint32_t))); }
  void skip(size_t bytes) { take(bytes); }
  size_t bytes_left() const { return left_; }
  void finish() const { expect(left_ == 0, "more arguments than expected"); }

  void expect(bool holds, const char* otherwise) const {
    if (!holds) fatal(std::string("unknown argument layout (") + otherwise + "): " + kernel.name);
  }

  const Kernel& kernel;

 private:
  const char* take(size_t bytes) {
    expect(bytes <= left_, "fewer arguments than expected");
    left_ -= bytes;
    return (next_ += bytes) - bytes;
  }

  const char* next_;
  size_t left_;
};

inline void read_scales(Arguments& arguments, Gemm& gemm) {
  if (arguments.kernel.has_scale_ab) arguments.read(gemm.scale_a, gemm.scale_b);
  if (arguments.kernel.has_scale_cd) arguments.read(gemm.scale_c, gemm.scale_d);
  if (arguments.kernel.has_alpha_vector) arguments.read(gemm.alpha_vector);
}

// They have the compute type.
inline void read_alpha_and_beta(Arguments& arguments, Gemm& gemm) {
  if (gemm.kernel->in != Type::i8) return arguments.read(gemm.alpha, gemm.beta);
  gemm.alpha = int32_t(arguments.word());
  gemm.beta = int32_t(arguments.word());
}

inline void read_activation(Arguments& arguments, Gemm& gemm) {
  if (!arguments.kernel.has_activation) return;
  arguments.skip(2 * sizeof(float));
  arguments.read(gemm.activation);
  using A = Activation;
  const A given = gemm.activation;
  arguments.expect(given == A::none || given == A::gelu || given == A::relu || given == A::silu,
                   "the activation");
}

inline void read_bias(Arguments& arguments, Gemm& gemm) {
  constexpr uint32_t kFloat = 0, kHalf = 4, kBFloat16 = 7;  // Tensile's DataType
  uint32_t type;
  arguments.read(gemm.bias.address, type, gemm.bias.batch_stride);
  arguments.expect(!gemm.bias.address || type == kFloat || type == kHalf || type == kBFloat16,
                   "the bias type");
  gemm.bias_type = type == kHalf ? Type::f16 : type == kBFloat16 ? Type::bf16 : Type::f32;
}

// What `decode_main` reads after the header, for a kernel that is not stream-K.
inline size_t body_bytes(const Kernel& kernel) {
  return 88 + 16 * kernel.has_scale_ab + 16 * kernel.has_scale_cd + 8 * kernel.has_alpha_vector +
         16 * kernel.has_bias + 12 * kernel.has_activation + 20 * kernel.sums_own_parts;
}

inline void read_header(Arguments& arguments, Gemm& gemm) {
  arguments.expect(arguments.word() == 1, "not a single GEMM");
  gemm.launch_settings = arguments.word();
  // Some hand-written kernels take version 0 of the header, and only the length shows which.
  if (gemm.kernel->is_hand_written && arguments.bytes_left() == body_bytes(*gemm.kernel)) {
    gemm.k_parts = gemm.launch_settings & 0xff;
    return;
  }
  gemm.k_parts = gemm.launch_settings & 0x3fff;
  gemm.launch_settings |= uint64_t(arguments.word()) << 32;
  arguments.skip(sizeof(uint32_t));  // The number of workgroups.
}

inline void read_stream_k_split(Arguments& arguments, Gemm& gemm, Address flags) {
  arguments.skip(5 * sizeof(uint32_t));  // Counts of steps along K, and a divisor for them.
  arguments.expect(arguments.word() == gemm.workgroups, "a stream-K grid unlike the launch's");
  const uint32_t tiles_or_parts = arguments.word();
  // With no flags to wait on, each tile is split evenly and a helper sums the parts.
  gemm.k_parts = flags ? 1 : tiles_or_parts;
}

inline Gemm decode_main(Arguments arguments, uint64_t workgroups) {
  Gemm gemm;
  gemm.kernel = &arguments.kernel;
  gemm.workgroups = workgroups;
  read_header(arguments, gemm);
  arguments.read(gemm.m, gemm.n, gemm.batches, gemm.k);
  arguments.read(gemm.d.address, gemm.c.address, gemm.a.address, gemm.b.address);
  Address flags = 0;
  if (gemm.kernel->is_stream_k) arguments.read(gemm.workspace, flags);
  for (Matrix* matrix : {&gemm.d, &gemm.c, &gemm.a, &gemm.b}) arguments.read_strides(*matrix);
  if (gemm.kernel->has_preshuffled_a)
    gemm.a.ld = round_up(gemm.k, kShuffledLineUnitBytes / bytes_of(gemm.kernel->in));
  read_alpha_and_beta(arguments, gemm);
  if (gemm.kernel->is_stream_k) read_stream_k_split(arguments, gemm, flags);
  arguments.expect(gemm.k_parts > 0, "K in no parts");
  read_scales(arguments, gemm);
  if (gemm.kernel->has_bias) read_bias(arguments, gemm);
  read_activation(arguments, gemm);
  if (gemm.k_parts > 1) gemm.workspace = gemm.d.address;
  if (gemm.kernel->sums_own_parts) {
    arguments.read(gemm.d.address);
    arguments.skip(sizeof(Address) + sizeof(uint32_t));  // The handle's semaphores.
  }
  arguments.finish();
  return gemm;
}

inline bool needs_helper(const Gemm& gemm) {
  return gemm.k_parts > 1 && !gemm.kernel->sums_own_parts;
}

// The main kernel wrote to the workspace; only its helper knows the real C and D.
inline void decode_helper(Arguments arguments, Gemm& gemm) {
  const Kernel& helper = arguments.kernel;
  Matrix parts;
  arguments.read(gemm.d.address, parts.address, gemm.c.address);
  if (helper.has_bias) arguments.read(gemm.bias.address);
  read_scales(arguments, gemm);
  read_alpha_and_beta(arguments, gemm);
  read_activation(arguments, gemm);
  for (Matrix* matrix : {&gemm.d, &parts, &gemm.c}) arguments.read_strides(*matrix);
  if (helper.has_bias) arguments.read(gemm.bias.batch_stride);
  for (uint32_t size : {gemm.m, gemm.n, gemm.batches, gemm.k_parts})
    arguments.expect(arguments.word() == size, "sizes unlike the main kernel's");
  arguments.expect(parts.address == gemm.workspace, "a workspace unlike the main kernel's");
  if (helper.has_alpha_vector) arguments.expect(arguments.word() == 0, "factors along n");
  arguments.finish();
}

}  // namespace standin
