// output = activation(input * weights + bias), on dense rows of f32.
#include "activation.cuh"

// The four values from `column` on, with zeros past the end of the row.
__device__ __forceinline__ float4 load4(const float* row, u32 column, u32 width) {
    float4 four = {0.0f, 0.0f, 0.0f, 0.0f};
    if (column >= width) return four;
    if (width % 4 == 0) return *(const float4*)(row + column);
    four.x = row[column];
    if (column + 1 < width) four.y = row[column + 1];
    if (column + 2 < width) four.z = row[column + 2];
    if (column + 3 < width) four.w = row[column + 3];
    return four;
}

// Stores those of the four values that fall inside the row.
__device__ __forceinline__ void store4(float* row, u32 column, u32 width, float4 four) {
    if (column >= width) return;
    if (width % 4 == 0) {
        *(float4*)(row + column) = four;
        return;
    }
    row[column] = four.x;
    if (column + 1 < width) row[column + 1] = four.y;
    if (column + 2 < width) row[column + 2] = four.z;
    if (column + 3 < width) row[column + 3] = four.w;
}

__device__ __forceinline__ void add_scaled(float4& sum, float factor, float4 four) {
    sum.x = fmaf(factor, four.x, sum.x);
    sum.y = fmaf(factor, four.y, sum.y);
    sum.z = fmaf(factor, four.z, sum.z);
    sum.w = fmaf(factor, four.w, sum.w);
}

// A block computes ROWS x COLUMNS results, DEPTH inputs at a time. Each thread keeps DOWN x ACROSS patches
// of 4 x 4 sums in registers. Its patches are spread over the tile, so that neighbouring threads read
// neighbouring float4s of shared memory. While one slab of the operands is multiplied, the next is on its
// way from global memory, which takes two buffers and one barrier a step.
//
// `weights` has one row for each input. It and `bias` are padded with zeros to whole tiles. Each result is
// one chain of fused multiply-adds in the order of the inputs, wherever its row lies.
template <u32 ROWS, u32 COLUMNS, u32 DEPTH, u32 DOWN, u32 ACROSS>
__device__ __forceinline__ void tiled_product(
    u32 rows, const float* __restrict__ input, u32 inputs, const float* __restrict__ weights,
    const float* __restrict__ bias, u32 activation, float parameter, float* output, u32 outputs) {
    constexpr u32 ROW_GAP = ROWS / DOWN, COLUMN_GAP = COLUMNS / ACROSS;
    constexpr u32 BLOCK = (ROW_GAP / 4) * (COLUMN_GAP / 4);
    constexpr u32 INPUT_LOADS = ROWS * DEPTH / 4 / BLOCK, WEIGHT_LOADS = COLUMNS * DEPTH / 4 / BLOCK;
    static_assert(INPUT_LOADS * BLOCK * 4 == ROWS * DEPTH && WEIGHT_LOADS * BLOCK * 4 == COLUMNS * DEPTH,
                  "the threads must share each slab evenly");

    // The inputs are transposed. The extra float4 spreads the stores that do so over the banks.
    __shared__ float4 input_slab[2][DEPTH][ROWS / 4 + 1];
    __shared__ float4 weight_slab[2][DEPTH][COLUMNS / 4];

    // Consecutive blocks share their rows, which the cache then holds.
    const u32 tiles_across = (outputs + COLUMNS - 1) / COLUMNS;
    const u32 top = blockIdx.x / tiles_across * ROWS, left = blockIdx.x % tiles_across * COLUMNS;
    if (top >= rows) return;
    const u32 thread = threadIdx.x;
    const u32 patch_row = thread / (COLUMN_GAP / 4) * 4, patch_column = thread % (COLUMN_GAP / 4) * 4;

    float4 sums[DOWN * 4][ACROSS] = {};
    float4 next_inputs[INPUT_LOADS], next_weights[WEIGHT_LOADS];
    const u32 steps = (inputs + DEPTH - 1) / DEPTH;

    // Step s fetches slab s and multiplies slab s - 1.
    for (u32 step = 0; step <= steps; step++) {
        const u32 filling = step % 2, full = 1 - filling;
        if (step < steps) {
#pragma unroll
            for (u32 load = 0; load < INPUT_LOADS; load++) {
                const u32 slot = thread + load * BLOCK, row = top + slot / (DEPTH / 4);
                // Rows past the end repeat the last one, and their results are not stored.
                const float* source = input + (row < rows ? row : rows - 1) * inputs;
                next_inputs[load] = load4(source, step * DEPTH + slot % (DEPTH / 4) * 4, inputs);
            }
#pragma unroll
            for (u32 load = 0; load < WEIGHT_LOADS; load++) {
                const u32 slot = thread + load * BLOCK, k = step * DEPTH + slot / (COLUMNS / 4);
                const float* source = weights + (u64)k * (tiles_across * COLUMNS) + left;
                next_weights[load] = ((const float4*)source)[slot % (COLUMNS / 4)];
            }
        }
        if (step > 0 && top + patch_row < rows) {
#pragma unroll
            for (u32 k = 0; k < DEPTH; k++) {
                float4 factors[ACROSS];
#pragma unroll
                for (u32 across = 0; across < ACROSS; across++) {
                    factors[across] = weight_slab[full][k][(patch_column + across * COLUMN_GAP) / 4];
                }
#pragma unroll
                for (u32 down = 0; down < DOWN; down++) {
                    const float4 values = input_slab[full][k][(patch_row + down * ROW_GAP) / 4];
#pragma unroll
                    for (u32 across = 0; across < ACROSS; across++) {
                        add_scaled(sums[down * 4 + 0][across], values.x, factors[across]);
                        add_scaled(sums[down * 4 + 1][across], values.y, factors[across]);
                        add_scaled(sums[down * 4 + 2][across], values.z, factors[across]);
                        add_scaled(sums[down * 4 + 3][across], values.w, factors[across]);
                    }
                }
            }
        }
        if (step < steps) {
#pragma unroll
            for (u32 load = 0; load < INPUT_LOADS; load++) {
                const u32 slot = thread + load * BLOCK, row = slot / (DEPTH / 4), k = slot % (DEPTH / 4) * 4;
                ((float*)input_slab[filling][k + 0])[row] = next_inputs[load].x;
                ((float*)input_slab[filling][k + 1])[row] = next_inputs[load].y;
                ((float*)input_slab[filling][k + 2])[row] = next_inputs[load].z;
                ((float*)input_slab[filling][k + 3])[row] = next_inputs[load].w;
            }
#pragma unroll
            for (u32 load = 0; load < WEIGHT_LOADS; load++) {
                const u32 slot = thread + load * BLOCK;
                weight_slab[filling][slot / (COLUMNS / 4)][slot % (COLUMNS / 4)] = next_weights[load];
            }
            __syncthreads();
        }
    }

#pragma unroll
    for (u32 across = 0; across < ACROSS; across++) {
        const u32 column = left + patch_column + across * COLUMN_GAP;
        const float4 terms = *(const float4*)(bias + column);
#pragma unroll
        for (u32 line = 0; line < DOWN * 4; line++) {
            const u32 row = top + patch_row + line / 4 * ROW_GAP + line % 4;
            float4 four = sums[line][across];
            add_scaled(four, 1.0f, terms);
            if (activation == RELU) four = {relu(four.x), relu(four.y), relu(four.z), relu(four.w)};
            if (row < rows) store4(output + row * outputs, column, outputs, four);
        }
    }
    if (activation == IDENTITY || activation == RELU) return;

    // Unrolled for every register, the other activations would not fit the instruction cache. So the thread
    // loops over what it has just stored.
#pragma unroll 1
    for (u32 index = 0; index < DOWN * 4 * ACROSS; index++) {
        const u32 line = index / ACROSS, row = top + patch_row + line / 4 * ROW_GAP + line % 4;
        const u32 column = left + patch_column + index % ACROSS * COLUMN_GAP;
        if (row >= rows) return;
        const float4 four = load4(output + row * outputs, column, outputs);
        store4(output + row * outputs, column, outputs,
               {activate(four.x, activation, parameter), activate(four.y, activation, parameter),
                activate(four.z, activation, parameter), activate(four.w, activation, parameter)});
    }
}

extern "C" __global__ void __launch_bounds__(64) linear_64x16(
    const u32* count, u32 capacity, const float* input, u32 inputs, const float* weights, const float* bias,
    u32 activation, float parameter, float* output, u32 outputs) {
    const u32 rows = selected_count(count, capacity);
    tiled_product<64, 16, 16, 1, 1>(rows, input, inputs, weights, bias, activation, parameter, output, outputs);
}

extern "C" __global__ void __launch_bounds__(128) linear_64x32(
    const u32* count, u32 capacity, const float* input, u32 inputs, const float* weights, const float* bias,
    u32 activation, float parameter, float* output, u32 outputs) {
    const u32 rows = selected_count(count, capacity);
    tiled_product<64, 32, 16, 1, 1>(rows, input, inputs, weights, bias, activation, parameter, output, outputs);
}

extern "C" __global__ void __launch_bounds__(128) linear_64x64(
    const u32* count, u32 capacity, const float* input, u32 inputs, const float* weights, const float* bias,
    u32 activation, float parameter, float* output, u32 outputs) {
    const u32 rows = selected_count(count, capacity);
    tiled_product<64, 64, 16, 2, 1>(rows, input, inputs, weights, bias, activation, parameter, output, outputs);
}

extern "C" __global__ void __launch_bounds__(256, 2) linear_128x128(
    const u32* count, u32 capacity, const float* input, u32 inputs, const float* weights, const float* bias,
    u32 activation, float parameter, float* output, u32 outputs) {
    const u32 rows = selected_count(count, capacity);
    tiled_product<128, 128, 8, 2, 2>(rows, input, inputs, weights, bias, activation, parameter, output, outputs);
}

constexpr u32 FEW = 4;

// For up to FEW outputs, where a tile would be mostly padding: a team reads each row once.
// `weights` has one row for each output, and no padding.
extern "C" __global__ void linear_few(
    const u32* count, u32 capacity, u32 lanes, const float* __restrict__ input, u32 inputs,
    const float* __restrict__ weights, const float* __restrict__ bias, u32 activation, float parameter,
    float* __restrict__ output, u32 outputs) {
    const Team team(lanes);
    if (team.position >= selected_count(count, capacity)) return;
    float sums[FEW] = {};
    for (u32 k = team.lane * 4; k < inputs; k += lanes * 4) {
        const float4 x = load4(input + team.position * inputs, k, inputs);
#pragma unroll
        for (u32 column = 0; column < FEW; column++) {
            if (column >= outputs) break;
            const float4 w = load4(weights + column * inputs, k, inputs);
            sums[column] = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sums[column]))));
        }
    }
#pragma unroll
    for (u32 column = 0; column < FEW; column++) {
        if (column >= outputs) break;
        const float sum = team.sum(sums[column]);
        if (team.lane > 0) continue;
        output[team.position * outputs + column] = activate(sum + bias[column], activation, parameter);
    }
}
