// Correct kernels, which must give the right values and no finding.

#include "threads.cuh"

KERNEL(twice) {
  const unsigned i = global_thread();
  if (i < count) out[i] = 2 * __ldg(in + i);
}

KERNEL(reverse_quads) {
  const unsigned i = global_thread();
  if (i >= count / 4) return;
  const float4 quad = reinterpret_cast<const float4*>(in)[i];
  reinterpret_cast<float4*>(out)[i] = make_float4(quad.w, quad.z, quad.y, quad.x);
}

template <class T, unsigned kSize>
__device__ T block_prefix_sum(T value) {
  __shared__ __align__(16) T sums[kSize];
  for (unsigned reach = 1; reach < kSize; reach *= 2) {
    sums[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x >= reach) value += sums[threadIdx.x - reach];
    __syncthreads();
  }
  return value;
}

KERNEL(prefix_sums) { out[global_thread()] = block_prefix_sum<float, kBlock>(in[global_thread()]); }

KERNEL(total) {
  float sum = global_thread() < count ? in[global_thread()] : 0;
  for (int reach = 16; reach > 0; reach /= 2) sum += __shfl_down_sync(kAllLanes, sum, reach);
  if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
}

// Each input is replaced by the number of positive ones in its warp.
KERNEL(count_positive) {
  out[global_thread()] = __popc(__ballot_sync(kAllLanes, in[global_thread()] > 0));
}

// Neighbouring lanes swap values through bytes that share a word.
KERNEL(swap_pairs) {
  __shared__ unsigned char bytes[kBlock];
  bytes[threadIdx.x] = in[global_thread()];
  __syncwarp();
  out[global_thread()] = bytes[threadIdx.x ^ 1];
}

// Lists the threads in the order in which they ran, after a counter in out[0].
KERNEL(arrival_order) {
  const unsigned place = atomicAdd(out, 1.0f);
  if (place + 1 < count) out[place + 1] = global_thread();
}

KERNEL(built_ins) {
  if (global_thread() > 0) return;
  const float four = in[0];
  out[0] = fmaf(four, four, rsqrtf(four));
  out[1] = logf(expf(four)) + log1pf(expm1f(four));
  out[2] = tanhf(four) + erff(-four);
  out[3] = fma(sqrt(double{four}), fabs(-3.0), double{sqrtf(four)});
  out[4] = min(count, 3u) + max(-four, __int_as_float(0x7FC00000));
  out[5] = isnan(sqrtf(-four)) + 2 * isinf(four / (four - 4)) + 4 * isfinite(four);
  out[6] = __clz(__float_as_int(four)) + __ffs(__float_as_uint(four));
  out[7] = __longlong_as_double(__double_as_longlong(four) + (1ll << 52));
}

extern "C" __global__ void count_warp_syncs(float* out, unsigned count) {
  for (unsigned i = 0; i < count; ++i) __syncwarp();
  out[blockIdx.x] = count;
}

struct Line {
  float slope;
  double offset;
};

extern "C" __global__ void evaluate_line(Line line, float* out) {
  out[threadIdx.x] = line.slope * threadIdx.x + line.offset;
}
