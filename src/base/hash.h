/* A quick hash, for tables and the names of caches. It is part of stored formats. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t hash_bytes(uint64_t seed, const void *data, size_t size)
{
    uint64_t hash = (seed + 1) * UINT64_C(0x9e3779b97f4a7c15);
    for (size_t i = 0; i < size; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): wider values' bytes
        hash = (hash ^ ((const uint8_t *)data)[i]) * UINT64_C(0xff51afd7ed558ccd);
        hash ^= hash >> 32;
    }
    return hash;
}
