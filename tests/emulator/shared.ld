/* A kernel's __shared__ variables are function-local statics, whose mangled names start with _ZZ.
   Gathering them lets the scheduler poison them before each block. */
SECTIONS {
    .static_shared : {
        HIDDEN(static_shared_begin = .);
        *kernels.o(.bss._ZZ*)
        HIDDEN(static_shared_end = .);
    }
} INSERT AFTER .bss;
