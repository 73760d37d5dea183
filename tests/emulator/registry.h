// Turns a kernel's C++ signature into an entry of `emulator::kernels`.
#pragma once

#include <type_traits>
#include <utility>

#include "runtime.h"

namespace emulator {

template <class T>
constexpr Parameter describe_parameter() {
    using Kind = Parameter::Kind;
    const Kind kind = std::is_pointer_v<T> ? Kind::pointer
                      : std::is_class_v<T> ? Kind::structure
                                           : Kind::number;
    return {kind, sizeof(T), [](void* value) { __builtin_clear_padding(static_cast<T*>(value)); }};
}

template <auto function>
struct Signature;

template <class... Types, void (*function)(Types...)>
struct Signature<function> {
    using Sizes = std::index_sequence<sizeof(Types)...>;

    // One to spare, since an array cannot be empty.
    static constexpr Parameter parameters[] = {describe_parameter<Types>()..., {}};

    template <size_t... indices>
    static void unpack(void* const* arguments, std::index_sequence<indices...>) {
        function(*static_cast<Types*>(arguments[indices])...);
    }

    static void call(void* const* arguments) { unpack(arguments, std::index_sequence_for<Types...>()); }
};

template <auto function, size_t... ptx_sizes>
constexpr Kernel describe_kernel(const char* name, unsigned launch_bound, size_t static_shared_bytes) {
    using Host = Signature<function>;
    static_assert(std::is_same_v<typename Host::Sizes, std::index_sequence<ptx_sizes...>>,
                  "g++ and nvcc disagree on the sizes of this kernel's parameters");
    return {name, launch_bound, static_shared_bytes, sizeof...(ptx_sizes), Host::parameters, Host::call};
}

}  // namespace emulator
