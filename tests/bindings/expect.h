// Checks for the test programs in C.
#pragma once

#include <boltzjump.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                        \
    do {                                                                                         \
        if (!(condition)) {                                                                      \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, boltzjump_last_error()); \
            exit(1);                                                                             \
        }                                                                                        \
    } while (0)

#define WORKS(call) EXPECT((call) == BOLTZJUMP_OK)
#define FAILS(call, status, word) EXPECT((call) == BOLTZJUMP_##status && strstr(boltzjump_last_error(), word))
