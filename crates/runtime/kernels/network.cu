// A network's way in and out, and its operations other than the matrix product.
//
// Inside a network, values are dense and indexed by position. `output` may be the same memory as the first
// operand, so a thread writes only values that no other thread reads.
#include "activation.cuh"
#include "element.cuh"

// One of the columns that make up the features.
struct Feature {
    const void* values;
    u64 element, width, first;
};

// Converts the selected rows of `columns` columns to f32 and lays them side by side.
extern "C" __global__ void join_features(
    const u32* selection, const u32* count, u32 capacity, const Feature* features, u32 columns, float* output,
    u32 width) {
    const u32 index = thread_index(), position = index / width, column = index % width;
    if (position >= selected_count(count, capacity)) return;
    u32 low = 0, high = columns;
    while (high - low > 1) {
        const u32 middle = (low + high) / 2;
        if (features[middle].first <= column) low = middle;
        else high = middle;
    }
    const Feature feature = features[low];
    const u32 element = feature.element;
    const u32 source = row_at(selection, position) * feature.width + (column - feature.first);
    const u64 bits = load_bits(feature.values, element, source);
    output[index] = element == F32   ? __uint_as_float(bits)
                    : element == F64 ? (float)__longlong_as_double(bits)
                    : element <= I64 ? (float)extend_sign(bits, element)
                                     : (float)bits;
}

// Moves the results to their rows of a column, and makes every NaN the positive quiet one.
extern "C" __global__ void store_results(
    const u32* selection, const u32* count, u32 capacity, const float* input, u32* output, u32 width) {
    const u32 index = thread_index(), position = index / width;
    if (position >= selected_count(count, capacity)) return;
    const float value = input[index];
    output[row_at(selection, position) * width + index % width] =
        value != value ? 0x7fc00000 : __float_as_uint(value);
}

extern "C" __global__ void repeat_row(const u32* count, u32 capacity, const float* row, float* output, u32 width) {
    const u32 index = thread_index();
    if (index < selected_count(count, capacity) * width) output[index] = row[index % width];
}

// With a null `scale`, only the activation.
extern "C" __global__ void affine(
    const u32* count, u32 capacity, const float* input, const float* scale, const float* shift, u32 activation,
    float parameter, float* output, u32 width) {
    const u32 index = thread_index(), column = index % width;
    if (index >= selected_count(count, capacity) * width) return;
    const float value = scale ? fmaf(input[index], scale[column], shift[column]) : input[index];
    output[index] = activate(value, activation, parameter);
}

using namespace BinaryOp;

extern "C" __global__ void binary(
    const u32* count, u32 capacity, const float* left, const float* right, u32 op, float* output, u32 width) {
    const u32 index = thread_index();
    if (index >= selected_count(count, capacity) * width) return;
    const float a = left[index], b = right[index];
    output[index] = op == ADD ? a + b : op == SUB ? a - b : op == MUL ? a * b : a / b;
}

// The variance is summed from deviations, which a large mean does not swamp. Without `centres`, this is an RMS norm.
extern "C" __global__ void layer_norm(
    const u32* count, u32 capacity, u32 lanes, const float* input, u32 centres, float epsilon, float* output,
    u32 width) {
    const Team team(lanes);
    if (team.position >= selected_count(count, capacity)) return;
    input += team.position * width;
    output += team.position * width;
    float sum = 0.0f, squares = 0.0f;
    for (u32 k = team.lane; k < width; k += lanes) sum += input[k];
    const float mean = centres ? team.sum(sum) / width : 0.0f;
    for (u32 k = team.lane; k < width; k += lanes) squares = fmaf(input[k] - mean, input[k] - mean, squares);
    const float scale = 1.0f / sqrtf(team.sum(squares) / width + epsilon);
    for (u32 k = team.lane; k < width; k += lanes) output[k] = (input[k] - mean) * scale;
}

// A NaN anywhere in the row reaches every result through the sum.
extern "C" __global__ void softmax(
    const u32* count, u32 capacity, u32 lanes, const float* input, u32 logarithm, float* output, u32 width) {
    const Team team(lanes);
    if (team.position >= selected_count(count, capacity)) return;
    input += team.position * width;
    output += team.position * width;
    float largest = __uint_as_float(0xff800000), sum = 0.0f;
    for (u32 k = team.lane; k < width; k += lanes) largest = fmaxf(largest, input[k]);
    largest = team.largest(largest);
    for (u32 k = team.lane; k < width; k += lanes) sum += expf(input[k] - largest);
    sum = team.sum(sum);
    const float log_sum = logf(sum);
    for (u32 k = team.lane; k < width; k += lanes) {
        const float shifted = input[k] - largest;
        output[k] = logarithm ? shifted - log_sum : expf(shifted) / sum;
    }
}
