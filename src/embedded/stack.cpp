// The C library's way of doing this makes system calls, which would take longer than a small model does.
asm(R"(
  .section .text.ferrule_run_on_stack, "ax", %progbits
  .globl ferrule_run_on_stack
  .type ferrule_run_on_stack, %function
  .p2align 4
ferrule_run_on_stack:
  .cfi_startproc
)"
#ifdef __x86_64__
    R"(
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8
)"
#else
    R"(
  stp x29, x30, [sp, #-16]!
  mov x29, sp
  .cfi_def_cfa x29, 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], #16
  .cfi_def_cfa sp, 0
)"
#endif
    R"(
  ret
  .cfi_endproc
  .size ferrule_run_on_stack, . - ferrule_run_on_stack
  .text
)");
