// What a text encoder has beside a network's operations. The tokens of all texts lie end to end, one in each row.
#include "common.cuh"

// With the first row of its text, and that text's length.
struct Token {
    u32 id, place, start, length;
};

extern "C" __global__ void embed_tokens(
    u32 rows, const Token* tokens, const float* words, const float* places, float* output, u32 width) {
    const u32 index = thread_index(), column = index % width;
    if (index >= rows * width) return;
    const Token token = tokens[index / width];
    output[index] = words[(u64)token.id * width + column] + places[token.place * width + column];
}

// As `ir::Rotation`. A team takes one head of one row, and copies it if it is neither a query nor a key. `scales` is null
// if the heads are not normalised. `output` may be the same memory as `input`.
extern "C" __global__ void rotate(
    u32 rows, u32 lanes, const Token* tokens, const float* input, u32 heads, u32 key_heads, u32 head_width,
    const float* frequencies, const float* scales, float epsilon, float* output, u32 width) {
    const Team team(lanes);
    const u32 all_heads = (width + head_width - 1) / head_width, half = head_width / 2;
    const u32 row = team.position / all_heads, head = team.position % all_heads, column = head * head_width;
    if (row >= rows) return;
    input += row * width + column;
    output += row * width + column;
    if (head >= heads + key_heads) {
        for (u32 k = team.lane; k < head_width && column + k < width; k += lanes) output[k] = input[k];
        return;
    }
    float factor = 1.0f;
    if (scales) {
        float squares = 0.0f;
        for (u32 k = team.lane; k < head_width; k += lanes) squares = fmaf(input[k], input[k], squares);
        factor = 1.0f / sqrtf(team.sum(squares) / head_width + epsilon);
        scales += head < heads ? 0 : head_width;
    }
    const float position = row - tokens[row].start;
    for (u32 k = team.lane; k < half; k += lanes) {
        // Whole turns are taken off in f64, which keeps the angle's digits.
        const double turns = (position * frequencies[k]) * 0.15915494309189535;
        float sine, cosine;
        sincospif(2.0 * (turns - rint(turns)), &sine, &cosine);
        const float x = scales ? input[k] * factor * scales[k] : input[k];
        const float y = scales ? input[half + k] * factor * scales[half + k] : input[half + k];
        output[k] = x * cosine - y * sine;
        output[half + k] = y * cosine + x * sine;
    }
}

// The most values of a head that one lane takes.
constexpr u32 SHARE = 8;

// A team takes one head of one row, and goes once through the keys in its span: whenever a score is the largest so far,
// it scales down what it has summed. `bias` is null, or has `2 * reach + 1` terms for each head.
extern "C" __global__ void attend(
    u32 rows, u32 lanes, const Token* tokens, const float* input, u32 heads, u32 key_heads, u32 before, u32 after,
    const float* bias, u32 reach, float* output, u32 width) {
    const Team team(lanes);
    const u32 row = team.position / heads, head = team.position % heads, head_width = width / heads;
    if (row >= rows) return;
    const u32 start = row - min(row - tokens[row].start, before);
    const u32 end = min(tokens[row].start + tokens[row].length, row + after + 1);
    const u32 keys_width = key_heads * head_width, stride = width + 2 * keys_width;
    const float* keys = input + width + head / (heads / key_heads) * head_width + team.lane;
    input += row * stride + head * head_width + team.lane;
    const float scale = 1.0f / sqrtf((float)head_width);
    float query[SHARE], sums[SHARE], largest = __uint_as_float(0xff800000), total = 0.0f;
#pragma unroll
    for (u32 k = 0; k < SHARE; k++) {
        query[k] = team.lane + k * lanes < head_width ? input[k * lanes] * scale : 0.0f;
        sums[k] = 0.0f;
    }
    for (u32 other = start; other < end; other++) {
        const float* key = keys + other * stride;
        float score = 0.0f;
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) {
            if (team.lane + k * lanes < head_width) score = fmaf(query[k], key[k * lanes], score);
        }
        score = team.sum(score) + (bias ? bias[head * (2 * reach + 1) + reach + row - other] : 0.0f);
        const float raised = fmaxf(largest, score), kept = expf(largest - raised), weight = expf(score - raised);
        largest = raised;
        total = fmaf(total, kept, weight);
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) {
            if (team.lane + k * lanes < head_width) sums[k] = fmaf(sums[k], kept, weight * key[keys_width + k * lanes]);
        }
    }
    output += row * width + head * head_width + team.lane;
#pragma unroll
    for (u32 k = 0; k < SHARE; k++) {
        if (team.lane + k * lanes < head_width) output[k * lanes] = sums[k] / total;
    }
}

using namespace PoolingMode;

// As `Pooling::append`, for one mode. A text's rows are those from `starts[text]` to the next start.
extern "C" __global__ void pool(
    u32 texts, const u32* starts, const float* states, u32 width, u32 mode, u32 skipped, float* output, u32 stride) {
    const u32 text = thread_index() / width, column = thread_index() % width;
    if (text >= texts) return;
    const u32 length = starts[text + 1] - starts[text];
    states += starts[text] * width + column;
    float result = mode == MAX ? __uint_as_float(0xff800000) : 0.0f, total = 0.0f;
    if (mode == FIRST && length > 0) result = states[skipped < length ? skipped * width : 0];
    if (mode == LAST && skipped < length) result = states[(length - 1) * width];
    for (u32 token = skipped; mode != FIRST && mode != LAST && token < length; token++) {
        const float value = states[token * width], weight = mode == WEIGHTED_MEAN ? token + 1.0f : 1.0f;
        result = mode != MAX ? fmaf(weight, value, result) : value > result || value != value ? value : result;
        total += mode != MAX ? weight : 0.0f;
    }
    output[text * stride + column] = result / fmaxf(mode == ROOT_MEAN ? sqrtf(total) : total, 1.0f);
}

// Scales each row to unit length.
extern "C" __global__ void normalize(u32 rows, u32 lanes, const float* input, float smallest_norm, float* output,
                                     u32 width) {
    const Team team(lanes);
    if (team.position >= rows) return;
    input += team.position * width;
    output += team.position * width;
    double squares = 0.0;
    for (u32 k = team.lane; k < width; k += lanes) squares += (double)input[k] * input[k];
    const float norm = sqrt(team.sum(squares));
    for (u32 k = team.lane; k < width; k += lanes) output[k] = input[k] / (norm < smallest_norm ? smallest_norm : norm);
}
