// Runs the instructions of a script: the steps of a model that is not one network, on single values.
#include "script.cuh"

// `Opcode` says what each does.
using namespace Opcode;
// With this bit, a float result is rounded to f32.
constexpr u32 SINGLE = 1u << 8;

struct Instruction {
    u32 op, a, b, c;
};

__device__ __forceinline__ double of_floats(u32 op, double a, double b) {
    switch (op) {
        case ADD: return __dadd_rn(a, b);
        case SUB: return __dsub_rn(a, b);
        case MUL: return __dmul_rn(a, b);
        case DIV: return __ddiv_rn(a, b);
        case MIN: return a < b || a != a ? a : b;
        case MAX: return a > b || a != a ? a : b;
        case ABS: return fabs(a);
        case FLOOR: return floor(a);
        case CEIL: return ceil(a);
        case TRUNC: return trunc(a);
        case ROUND: return rint(a);
        case SQRT: return sqrt(a);
        case EXP: return exp(a);
        case LOG: return log(a);
        case LOG1P: return log1p(a);
        case TANH: return tanh(a);
        case ERF: return erf(a);
        default: return a;
    }
}

// Runs `length` instructions, which write the registers from `first` on. A row that has a result, and on which the
// CPU would fail, counts in `failures`.
extern "C" __global__ void interpret(
    const u32* selection, const u32* count, u32 capacity, const u64* words, u64* registers,
    const Instruction* instructions, u32 length, u32 first, const Source* sources, const u8* present, u32* failures) {
    const Machine machine = {words, registers, capacity, thread_index()};
    if (machine.position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, machine.position);
    bool failed = false;
    for (u32 index = 0; index < length; index++) {
        const Instruction instruction = instructions[index];
        const u32 op = instruction.op & ~SINGLE;
        const bool single = instruction.op & SINGLE;
        const u64 a = machine.read(instruction.a), b = machine.read(instruction.b), c = machine.read(instruction.c);
        const double x = as_float(a), y = as_float(b);
        u64 result = 0;
        switch (op) {
            case EQUAL: result = x == y; break;
            case LESS: result = x < y; break;
            case AT_MOST: result = x <= y; break;
            case INT_EQUAL: result = a == b; break;
            case INT_LESS: result = (i64)a < (i64)b; break;
            case INT_ADD:
                result = a + b;
                failed |= ((a ^ result) & (b ^ result) & SIGN) != 0;
                break;
            case WRAP: result = c ? (u64)((i64)(a << (64 - b)) >> (64 - b)) : a << (64 - b) >> (64 - b); break;
            case TO_FLOAT: result = as_bits(single ? (float)(i64)a : (double)(i64)a); break;
            case TO_INT: result = x >= 0x1p63 ? ~SIGN : x > -0x1p63 ? (u64)(i64)x : SIGN; break;
            case KEY: result = x != x ? ~0ull : x == 0 ? 0 : a; break;
            case CHOOSE: result = a ? b : c; break;
            case FIND: {
                const u64* pairs = words + b + 1;
                const u32 place = lower_bound(pairs, words[b], 2, a);
                result = place < words[b] && pairs[2 * place] == a ? pairs[2 * place + 1] : c;
                break;
            }
            case READ: {
                const u64 entry = (i64)a < 0 ? a + c : a;
                if (entry < c) result = words[b + entry];
                else failed = true;
                break;
            }
            case FAIL_IF: failed |= a != 0; break;
            case LOAD: result = load(sources[a], row, b, single); break;
            default: {
                const double number = of_floats(op, x, y);
                result = as_bits(single ? (float)number : number);
            }
        }
        machine.at(first + index) = result;
    }
    if (failed && !is_absent(present, row)) atomicAdd(failures, 1u);
}

// Lays the floats that `width` operands name side by side, as rows of f32.
extern "C" __global__ void to_rows(
    const u32* count, u32 capacity, const u64* words, u64* registers, const u64* operands, float* output, u32 width) {
    const Machine machine = {words, registers, capacity, thread_index() / width};
    if (machine.position >= selected_count(count, capacity)) return;
    output[thread_index()] = as_float(machine.read(operands[thread_index() % width]));
}

// The same as f64, into the selected rows of a column.
extern "C" __global__ void store_doubles(
    const u32* selection, const u32* count, u32 capacity, const u64* words, u64* registers, const u64* operands,
    u64* output, u32 width) {
    const Machine machine = {words, registers, capacity, thread_index() / width};
    if (machine.position >= selected_count(count, capacity)) return;
    const u32 column = thread_index() % width;
    output[row_at(selection, machine.position) * width + column] = machine.read(operands[column]);
}

extern "C" __global__ void from_rows(
    const u32* count, u32 capacity, const float* input, u32 width, u64* registers, u32 first) {
    const Machine machine = {nullptr, registers, capacity, thread_index() / width};
    if (machine.position >= selected_count(count, capacity)) return;
    machine.at(first + thread_index() % width) = as_bits(input[thread_index()]);
}
