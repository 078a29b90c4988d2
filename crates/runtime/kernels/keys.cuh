// The integer keys of joins and groups.
#pragma once
#include "element.cuh"

struct Key {
    const void* values;
    u64 element;
    const u8* present;
};

// A row's keys as `count + 1` words: each key's bits, or 0 for none, and then a bit for each key that it lacks.
struct Keys {
    const Key* columns;
    u32 count;

    __device__ __forceinline__ u64 word(u32 row, u32 index) const {
        if (index < count) {
            const Key& key = columns[index];
            return is_absent(key.present, row) ? 0 : load_bits(key.values, key.element, row);
        }
        u64 absent = 0;
        for (u32 key = 0; key < count; key++) absent |= (u64)is_absent(columns[key].present, row) << key;
        return absent;
    }

    // As `hash` in join_table.rs.
    __device__ __forceinline__ u32 hash(u32 row) const {
        u64 state = 0;
        for (u32 index = 0; index <= count; index++) {
            state = (state ^ word(row, index)) * 0x9e3779b97f4a7c15ull;
            state ^= state >> 32;
        }
        return state;
    }
};
