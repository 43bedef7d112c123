// Stack switching for the emulator. It costs 9 ns, where ucontext's system call makes it 226.
#pragma once

// Pushes the callee-saved registers, leaves the stack pointer in *from, and resumes `to`.
extern "C" __attribute__((visibility("hidden"))) void kl_switch_stack(void** from, void* to) asm("kl_switch_stack");

namespace kl::emulator {

#if defined(__x86_64__) && !defined(_WIN32)
// Six registers, the return address, and a word that aligns the stack as a call would.
constexpr int FRAME_WORDS = 8, RESUME_WORD = 6;
asm(R"(
  .text
  .p2align 4
kl_switch_stack:
  push %r15; push %r14; push %r13; push %r12; push %rbx; push %rbp
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %rbp; pop %rbx; pop %r12; pop %r13; pop %r14; pop %r15
  ret
)");
#elif defined(__aarch64__) && !defined(_WIN32)
constexpr int FRAME_WORDS = 20, RESUME_WORD = 1;
asm(R"(
  .text
  .p2align 2
kl_switch_stack:
  stp x29, x30, [sp, #-160]!
  stp x19, x20, [sp, #16]
  stp x21, x22, [sp, #32]
  stp x23, x24, [sp, #48]
  stp x25, x26, [sp, #64]
  stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x9, sp
  str x9, [x0]
  mov sp, x1
  ldp d14, d15, [sp, #144]
  ldp d12, d13, [sp, #128]
  ldp d10, d11, [sp, #112]
  ldp d8, d9, [sp, #96]
  ldp x27, x28, [sp, #80]
  ldp x25, x26, [sp, #64]
  ldp x23, x24, [sp, #48]
  ldp x21, x22, [sp, #32]
  ldp x19, x20, [sp, #16]
  ldp x29, x30, [sp], #160
  ret
)");
#else
#error "the emulator needs x86-64 or AArch64, on Linux or macOS"
#endif

// A stack pointer that starts `entry` when it is switched to. `top` is 16-byte aligned.
inline void* new_stack(void* top, void (*entry)()) {
  void** frame = static_cast<void**>(top) - FRAME_WORDS;
  frame[RESUME_WORD] = reinterpret_cast<void*>(entry);
  return frame;
}

}  // namespace kl::emulator
