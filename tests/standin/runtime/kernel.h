// What a kernel's name says about its types, its tile and the arguments it takes.
//   main:   Cijk_Alik_Bljk_BSS_BH_Bias_HA_S_SAV_UserArgs_MT16x16x32_...
//           Custom_Cijk_Alik_Bljk_BBS_BH_MT128x16x128_..., written by hand and named freely
//   helper: Cijk_SB_BiasS_HAS_ScaleAlphaVec_PostGSU8_VW4, which sums the parts of a split K
#pragma once
#include "elements.h"
#include "fault_rules.h"
#include "masks.h"
#include "random.h"

namespace standin {

// "F8BS" is e4m3 in, bf16 out, fp32 compute. Empty if a type is not one of ours.
inline std::vector<Type> types_in(std::string_view letters) {
  const std::pair<std::string_view, Type> names[] = {
      {"F8N", Type::e4m3fnuz}, {"F8", Type::e4m3fn}, {"B", Type::bf16},
      {"H", Type::f16},        {"S", Type::f32},
  };
  std::vector<Type> types;
  while (!letters.empty()) {
    const auto found = std::find_if(std::begin(names), std::end(names), [&](const auto& name) {
      return letters.substr(0, name.first.size()) == name.first;
    });
    if (found == std::end(names)) return {};
    types.push_back(found->second);
    letters.remove_prefix(found->first.size());
  }
  return types;
}

struct Kernel {
  const std::string name;
  const uint64_t hash = hash_of(name);
  const bool is_helper = name_has("_PostGSU");
  const bool is_hand_written = name.rfind("Custom_", 0) == 0;
  const bool is_stream_k = name_has("_SK3_");
  const bool has_preshuffled_a = name_has("_STA_");
  // Split K with no helper: the last workgroup sums the parts.
  const bool sums_own_parts = name_has("_GSUAMBSK_") || (is_hand_written && name_has("_GSUM_"));

  Type in = Type::f32, out = Type::f32;
  bool transpose_a = false, transpose_b = false;
  unsigned tile_m = 0, tile_n = 0, n_multiple = 1;
  bool has_bias = false, has_activation = false, has_alpha_vector = false;
  bool has_scale_ab = false, has_vector_scales = false, has_scale_cd = false;
  KernelFaults faults{};
  KernelFaults own_faults{};  // Less those that are laid on all kernels alike.

  explicit Kernel(const char* text) : name(text) {
    const size_t tile_at = name.find("_MT");
    std::vector<std::string> words = split(name.substr(0, tile_at), '_');
    if (is_hand_written) words.erase(words.begin());
    for (const std::string& word : words) {
      has_bias |= word.rfind("Bias", 0) == 0;
      has_activation |= word == "HA" || word == "A" || word == "HAS" || word == "AS";
      has_alpha_vector |= word == "SAV" || word == "ScaleAlphaVec";
      has_vector_scales |= word == "SABV" || word == "ScaleABVec";
      has_scale_ab |= word == "SAB" || word == "ScaleAB" || has_vector_scales;
      has_scale_cd |= word == "SCD" || word == "ScaleCD";
    }
    if (is_helper) return;

    const std::vector<Type> types = types_in(words.size() > 3 ? words[3] : "");
    if ((types.size() != 1 && types.size() != 3) || types.back() != Type::f32 ||
        tile_at == std::string::npos ||
        std::sscanf(&name[tile_at], "_MT%ux%u", &tile_m, &tile_n) != 2)
      fatal("unknown kind of kernel: " + name);
    in = types[0];
    out = types[types.size() / 2];
    transpose_a = words[1] == "Alik";
    transpose_b = words[2] == "Bjlk";
    if (const size_t at = name.find("_AFEM"); at != std::string::npos)
      std::sscanf(&name[at], "_AFEM%*u_AFEM%u", &n_multiple);
    faults = faults_on(name, Rules::all);
    own_faults = faults_on(name, Rules::naming_kernels);
  }

  bool name_has(const char* text) const { return name.find(text) != std::string::npos; }
};

}  // namespace standin
