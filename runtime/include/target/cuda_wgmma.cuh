// wgmma.cuh on the GPU.
#pragma once

namespace kl {

// The operands that follow the descriptors: the signs, and for 16 bits which operands lie across.
template <class D, bool LEFT, bool RIGHT, int SIZE = sizeof(D)>
struct Modifiers { static constexpr char TEXT[] = ", 1, 1"; };
template <> struct Modifiers<i8, false, false> { static constexpr char TEXT[] = ""; };
template <> struct Modifiers<u8, false, false> { static constexpr char TEXT[] = ""; };
template <class D, bool LEFT, bool RIGHT>
struct Modifiers<D, LEFT, RIGHT, 2> {
  static constexpr char TEXT[] = {',', '1', ',', '1', ',', '0' + LEFT, ',', '0' + RIGHT, 0};
};

// Registers never do.
template <class D, bool RIGHT, int SIZE = sizeof(D)>
struct HeldModifiers : Modifiers<D, false, RIGHT> {};
template <class D, bool RIGHT>
struct HeldModifiers<D, RIGHT, 2> { static constexpr char TEXT[] = {',', '1', ',', '1', ',', '0' + RIGHT, 0}; };

// An `asm` statement cannot take a pack, so each width has its own. B to I number the inputs after the first.
#define KL_NAMES_4 "%0, %1, %2, %3"
#define KL_NAMES_8 KL_NAMES_4 ", %4, %5, %6, %7"
#define KL_NAMES_16 KL_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KL_NAMES_24 KL_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define KL_NAMES_32 KL_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define KL_NAMES_40 KL_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define KL_NAMES_48 KL_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define KL_NAMES_56 KL_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define KL_NAMES_64 KL_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define KL_NAMES_72 KL_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define KL_NAMES_80 KL_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define KL_NAMES_88 KL_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define KL_NAMES_96 KL_NAMES_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define KL_NAMES_104 KL_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define KL_NAMES_112 KL_NAMES_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define KL_NAMES_120 KL_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define KL_NAMES_128 KL_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define KL_FOUR(i) "+r"(sums.at[i]), "+r"(sums.at[i + 1]), "+r"(sums.at[i + 2]), "+r"(sums.at[i + 3])
#define KL_EIGHT(i) KL_FOUR(i), KL_FOUR(i + 4)
#define KL_SUMS_4 KL_FOUR(0)
#define KL_SUMS_8 KL_EIGHT(0)
#define KL_SUMS_16 KL_SUMS_8, KL_EIGHT(8)
#define KL_SUMS_24 KL_SUMS_16, KL_EIGHT(16)
#define KL_SUMS_32 KL_SUMS_24, KL_EIGHT(24)
#define KL_SUMS_40 KL_SUMS_32, KL_EIGHT(32)
#define KL_SUMS_48 KL_SUMS_40, KL_EIGHT(40)
#define KL_SUMS_56 KL_SUMS_48, KL_EIGHT(48)
#define KL_SUMS_64 KL_SUMS_56, KL_EIGHT(56)
#define KL_SUMS_72 KL_SUMS_64, KL_EIGHT(64)
#define KL_SUMS_80 KL_SUMS_72, KL_EIGHT(72)
#define KL_SUMS_88 KL_SUMS_80, KL_EIGHT(80)
#define KL_SUMS_96 KL_SUMS_88, KL_EIGHT(88)
#define KL_SUMS_104 KL_SUMS_96, KL_EIGHT(96)
#define KL_SUMS_112 KL_SUMS_104, KL_EIGHT(104)
#define KL_SUMS_120 KL_SUMS_112, KL_EIGHT(112)
#define KL_SUMS_128 KL_SUMS_120, KL_EIGHT(120)

#define KL_WGMMA(COLUMNS, WORDS, B, C, D, E, F, G, H, I)                                                           \
  template <class Left, class Right, bool LEFT_ACROSS, bool RIGHT_ACROSS>                                          \
  KL_FN void multiply_matrices(Vec<u32, WORDS>& sums, Descriptor left, Descriptor right, bool adds) {              \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #C ", 0;\n"                                                    \
                 "  wgmma.mma_async.sync.aligned.m64n" #COLUMNS "k%" #D ".%" #E ".%" #F ".%" #G                    \
                 " {" KL_NAMES_##WORDS "}, %" #WORDS ", %" #B ", p%" #H "; }"                                      \
                 : KL_SUMS_##WORDS                                                                                 \
                 : "l"(bit_cast<u64>(left)), "l"(bit_cast<u64>(right)), "r"(u32(adds)), "C"(Ptx<Left>::DEPTH),     \
                   "C"(Ptx<Left>::SUM), "C"(Ptx<Left>::NAME), "C"(Ptx<Right>::NAME),                               \
                   "C"(Modifiers<Left, LEFT_ACROSS, RIGHT_ACROSS>::TEXT));                                         \
  }                                                                                                                \
  template <class Element, bool RIGHT_ACROSS>                                                                      \
  KL_FN void multiply_held(Vec<u32, WORDS>& sums, const Vec<u32, 4>& left, Descriptor right, bool adds) {          \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #F ", 0;\n"                                                    \
                 "  wgmma.mma_async.sync.aligned.m64n" #COLUMNS "k%" #G ".f32.%" #H ".%" #H                        \
                 " {" KL_NAMES_##WORDS "}, {%" #WORDS ", %" #B ", %" #C ", %" #D "}, %" #E ", p%" #I "; }"         \
                 : KL_SUMS_##WORDS                                                                                 \
                 : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "l"(bit_cast<u64>(right)),  \
                   "r"(u32(adds)), "C"(Ptx<Element>::DEPTH), "C"(Ptx<Element>::NAME),                              \
                   "C"(HeldModifiers<Element, RIGHT_ACROSS>::TEXT));                                               \
  }
KL_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11, 12)
KL_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15, 16)
KL_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23, 24)
KL_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31, 32)
KL_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39, 40)
KL_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47, 48)
KL_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55, 56)
KL_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63, 64)
KL_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71, 72)
KL_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79, 80)
KL_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87, 88)
KL_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95, 96)
KL_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103, 104)
KL_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111, 112)
KL_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119, 120)
KL_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127, 128)
KL_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135, 136)

KL_FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KL_FN void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
KL_FN void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

template <int N>
KL_FN void pin(Vec<u32, N>& sums) {
  KL_UNROLL for (u32& word : sums.at) asm volatile("" : "+r"(word)::"memory");
}

}  // namespace kl
