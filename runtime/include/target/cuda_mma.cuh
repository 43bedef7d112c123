// mma.cuh on the GPU. sm_75 has only f16, and fp8 needs sm_89.
#pragma once

namespace kl {

template <bool TRANSPOSED>
KL_FN Vec<u32, 4> load_matrices(Address row) {
  Vec<u32, 4> words;
  auto& [a, b, c, d] = words.at;
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row) : "memory");
  return words;
}

template <bool TRANSPOSED>
KL_FN void store_matrices(Address row, const Vec<u32, 4>& words) {
  const auto& [a, b, c, d] = words.at;
  if constexpr (TRANSPOSED)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}

// How PTX names a type that tensor cores multiply.
template <class D> struct Ptx;
template <> struct Ptx<f16> { static constexpr char NAME[] = "f16", SUM[] = "f32", DEPTH[] = "16"; };
template <> struct Ptx<bf16> { static constexpr char NAME[] = "bf16", SUM[] = "f32", DEPTH[] = "16"; };
template <> struct Ptx<f32> { static constexpr char NAME[] = "tf32", SUM[] = "f32", DEPTH[] = "8"; };
template <> struct Ptx<f8e4m3> { static constexpr char NAME[] = "e4m3", SUM[] = "f32", DEPTH[] = "32"; };
template <> struct Ptx<f8e5m2> { static constexpr char NAME[] = "e5m2", SUM[] = "f32", DEPTH[] = "32"; };
template <> struct Ptx<i8> { static constexpr char NAME[] = "s8", SUM[] = "s32", DEPTH[] = "32"; };
template <> struct Ptx<u8> { static constexpr char NAME[] = "u8", SUM[] = "s32", DEPTH[] = "32"; };

template <class Left, class Right, class Sum>
KL_FN void multiply_fragments(Vec<Sum, 4>& sums, const Vec<u32, 4>& left, const Vec<u32, 2>& right) {
  if constexpr (IS_SAME<Sum, f64>) {
    const auto rows = bit_cast<Vec<f64, 2>>(left);
    auto& [a, b, c, d] = sums.at;
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};\n"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
#endif
        : "+d"(a), "+d"(b), "+d"(c), "+d"(d) : "d"(rows.at[0]), "d"(rows.at[1]), "d"(bit_cast<f64>(right)));
  } else {
    auto words = bit_cast<Vec<u32, 4>>(sums);
    auto& [a, b, c, d] = words.at;
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k%10.row.col.%11.%12.%13.%11"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m16n8k8.row.col.%11.%12.%13.%11 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};\n"
        "mma.sync.aligned.m16n8k8.row.col.%11.%12.%13.%11 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
        : "+r"(a), "+r"(b), "+r"(c), "+r"(d)
        : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "r"(right.at[0]), "r"(right.at[1]),
          "C"(Ptx<Left>::DEPTH), "C"(Ptx<Left>::SUM), "C"(Ptx<Left>::NAME), "C"(Ptx<Right>::NAME));
    sums = bit_cast<Vec<Sum, 4>>(words);
  }
}

KL_FN u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(bits));
  return bits;
}

// Each hexadecimal digit of `picks` chooses one of the eight bytes.
KL_FN u32 pick_bytes(u32 low, u32 high, u32 picks) { return __byte_perm(low, high, picks); }

// (word & mask) ^ flips. Written in C++ with two constants, it takes two instructions.
KL_FN u32 mask_and_flip(u32 word, u32 mask, u32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
  return word;
}

template <class D>
KL_FN u32 pair_multiply_add(u32 a, u32 b, u32 c) {
  asm("fma.rn.%3x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c), "C"(Ptx<D>::NAME));
  return a;
}

KL_FN u32 e4m3_pair_to_f16(u16 codes) {
#if __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
#else
  const auto [first, second] = bit_cast<Vec<f8e4m3, 2>>(codes).at;
  return bit_cast<u32>(Codec<f16>::encode_pair(widen(first), widen(second)));
#endif
}

}  // namespace kl
