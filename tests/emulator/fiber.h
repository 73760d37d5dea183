// Stacks that take turns on one x86-64 thread. swapcontext makes a system call, and is far too slow for this.
#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "support.h"

// Null unless ASan is loaded.
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom,
                                                   size_t* old_size);
}

namespace emulator {

// A fiber that was never started stands for the stack of whoever switches away from it.
class Fiber {
  public:
    // `entry` will run from the top of the stack. It calls `arrive` first, and never returns.
    void start(void (*entry)()) {
        if (!top_) map_stack();
        // From the top: no return address, the entry, and six registers. The entry finds the stack aligned
        // as after a call.
        top_[-1] = nullptr;
        top_[-2] = reinterpret_cast<void*>(entry);
        stack_pointer_ = top_ - 8;
    }

    void switch_to(Fiber& next) {
        if (__sanitizer_start_switch_fiber) {
            previous_ = this;
            __sanitizer_start_switch_fiber(nullptr, next.bottom_, next.size_);
        }
        swap_stacks(&stack_pointer_, next.stack_pointer_);
        arrive();
    }

    static void arrive() {
        if (__sanitizer_finish_switch_fiber) {
            __sanitizer_finish_switch_fiber(nullptr, &previous_->bottom_, &previous_->size_);
        }
    }

  private:
    [[gnu::naked, gnu::noipa]] static void swap_stacks(void** /* save */, void* /* restore */) {
        asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
            "mov %rsp, (%rdi); mov %rsi, %rsp;"
            "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
    }

    void map_stack() {
        constexpr size_t page = 4096, cache_line = 64;
        size_ = 65 * page;
        void* stack = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stack == MAP_FAILED || mprotect(stack, page, PROT_NONE) != 0)
            fault("cannot map a thread's stack");
        bottom_ = stack;
        // Staggered, or the same frame of every lane would compete for the same cache set.
        static size_t count = 0;
        top_ = reinterpret_cast<void**>(static_cast<char*>(stack) + size_ - count++ * 5 * cache_line % page);
    }

    static inline Fiber* previous_ = nullptr;

    void* stack_pointer_ = nullptr;
    void** top_ = nullptr;
    const void* bottom_ = nullptr;
    size_t size_ = 0;
};

}  // namespace emulator
