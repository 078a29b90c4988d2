// Columns that are derived from others with little arithmetic, and the copies after an upload and before a download.
#include "element.cuh"

extern "C" __global__ void pick(
    const u32* selection, const u32* count, u32 capacity, const u8* input, u32 row_bytes, u8* output,
    u32 value_bytes) {
    const u32 position = thread_index();
    if (position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, position);
    for (u32 byte = 0; byte < value_bytes; byte++) output[row * value_bytes + byte] = input[row * row_bytes + byte];
}

extern "C" __global__ void widen(
    const u32* selection, const u32* count, u32 capacity, const u32* input, u64* output, u32 width) {
    const u32 position = thread_index() / width;
    if (position >= selected_count(count, capacity)) return;
    const u32 index = row_at(selection, position) * width + thread_index() % width;
    output[index] = widen_bits(input[index]);
}

extern "C" __global__ void narrow(
    const u32* selection, const u32* count, u32 capacity, const double* input, float* output, u32 width) {
    const u32 position = thread_index() / width;
    if (position >= selected_count(count, capacity)) return;
    const u32 index = row_at(selection, position) * width + thread_index() % width;
    output[index] = (float)input[index];
}

// A row stays present if it was, and has no NaN. A team looks at one row.
extern "C" __global__ void mask_nans(
    const u32* selection, const u32* count, u32 capacity, u32 lanes, const void* input, u32 element, u32 width,
    const u8* present, u8* output) {
    const Team team(lanes);
    if (team.position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, team.position);
    u32 nans = 0;
    for (u32 k = team.lane; k < width; k += lanes) {
        const double value = load_float(input, element, row * width + k);
        nans += value != value;
    }
    nans = team.sum(nans);
    if (team.lane == 0) output[row] = nans == 0 && !is_absent(present, row);
}

extern "C" __global__ void classify(
    const u32* selection, const u32* count, u32 capacity, const void* input, u32 element, u32 width, i64* output) {
    const u32 position = thread_index();
    if (position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, position);
    double largest = load_float(input, element, row * width);
    u32 winner = width == 1 && largest > 0.5;
    for (u32 k = 1; k < width; k++) {
        const double value = load_float(input, element, row * width + k);
        if (value > largest) {
            largest = value;
            winner = k;
        }
    }
    output[row] = winner;
}

// A row is present where it is in each of the `mask_count` masks.
extern "C" __global__ void all_present(
    const u32* selection, const u32* count, u32 capacity, const u8* const* masks, u32 mask_count, u8* output) {
    const u32 position = thread_index();
    if (position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, position);
    bool present = true;
    for (u32 mask = 0; mask < mask_count; mask++) present &= masks[mask][row] != 0;
    output[row] = present;
}

// Adds the number of selected rows that have a value to `output`.
extern "C" __global__ void count_present(
    const u32* selection, const u32* count, u32 capacity, const u8* present, u32* output) {
    __shared__ u32 total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    const u32 rows = selected_count(count, capacity);
    u32 mine = 0;
    for (u32 position = thread_index(); position < rows; position += gridDim.x * THREADS) {
        mine += !present || present[row_at(selection, position)];
    }
    atomicAdd(&total, mine);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(output, total);
}

// Packs the selected rows, and fills the rest of the `length` units with zeros: all of them are downloaded.
template <class Unit>
__device__ __forceinline__ void gather(
    const u32* selection, u32 rows, const Unit* input, u32 width, Unit* output, u32 length) {
    const u32 index = thread_index(), position = index / width;
    if (index >= length) return;
    output[index] = position < rows ? input[row_at(selection, position) * width + index % width] : 0;
}

extern "C" __global__ void gather_bytes(
    const u32* selection, const u32* count, u32 capacity, const u8* input, u32 width, u8* output, u32 length) {
    gather(selection, selected_count(count, capacity), input, width, output, length);
}

extern "C" __global__ void gather_words(
    const u32* selection, const u32* count, u32 capacity, const u32* input, u32 width, u32* output, u32 length) {
    gather(selection, selected_count(count, capacity), input, width, output, length);
}

// Unless `period` is 0, `source` has only that many bytes. They are repeated, starting from byte `phase`.
struct Copy {
    const u8* source;
    u8* target;
    u64 bytes;
    u32 period, phase;
};

template <class Unit>
__device__ __forceinline__ void copy_units(const Copy& copy) {
    for (u32 index = threadIdx.x; index < copy.bytes / sizeof(Unit); index += THREADS) {
        ((Unit*)copy.target)[index] = ((const Unit*)copy.source)[index];
    }
}

// Puts columns together from chunks that lie apart. Each block makes one copy.
extern "C" __global__ void copy_chunks(const Copy* copies) {
    const Copy copy = copies[blockIdx.x];
    const u64 all = (u64)copy.source | (u64)copy.target | copy.bytes;
    if (copy.period > 0) {
        for (u32 index = threadIdx.x; index < copy.bytes; index += THREADS) {
            copy.target[index] = copy.source[(copy.phase + index) % copy.period];
        }
    } else if (all % sizeof(uint4) == 0) {
        copy_units<uint4>(copy);
    } else if (all % sizeof(u32) == 0) {
        copy_units<u32>(copy);
    } else {
        copy_units<u8>(copy);
    }
}
