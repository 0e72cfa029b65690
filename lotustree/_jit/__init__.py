"""All use of numba's internals: decorators, array structs, SIMD and the cache key."""
