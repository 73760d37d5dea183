// Reports and settings, for all parts of the stand-in driver.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace emulator {

// CUresult.
enum Status {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    no_device = 100,
    invalid_device = 101,
    invalid_image = 200,
    invalid_context = 201,
    no_binary_for_gpu = 209,
    not_found = 500,
};

inline void report(const char* format, va_list arguments) {
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

// For a call that a real driver refuses too, though without saying why.
[[gnu::format(printf, 2, 3)]] inline Status refuse(Status status, const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
    return status;
}

// For a bug that a GPU may answer with a hang or a wrong result. No caller gets the chance to ignore it.
[[noreturn, gnu::format(printf, 1, 2)]] inline void fault(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
    abort();
}

inline size_t setting(const char* variable, size_t otherwise) {
    const char* text = getenv(variable);
    return text ? strtoull(text, nullptr, 10) : otherwise;
}

}  // namespace emulator
