// Kernels with one planted fault each. They are launched as two blocks, on buffers of `count`
// elements, and `count` is a little less than the number of threads.

#include "threads.cuh"

KERNEL(no_barrier_after_fill) {
  __shared__ float tile[kBlock];
  tile[threadIdx.x] = in[threadIdx.x];
  atomicAdd(out, tile[kBlock - 1 - threadIdx.x]);
}

KERNEL(no_barrier_before_refill) {
  __shared__ float tile[kBlock];
  float sum = 0;
  for (unsigned round = 0; round < count; ++round) {
    tile[threadIdx.x] = in[round];
    __syncthreads();
    sum += tile[kBlock - 1 - threadIdx.x];
  }
  atomicAdd(out, sum);
}

KERNEL(no_barrier_between_stages) {
  __shared__ float sums[kBlock];
  sums[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  for (unsigned half = kBlock / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

KERNEL(warp_sync_across_warps) {
  __shared__ float tile[kBlock];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = in[threadIdx.x];
  __syncwarp();
  atomicAdd(out, tile[threadIdx.x ^ 32]);
}

KERNEL(shared_left_by_another_block) {
  __shared__ float tile[kBlock];
  __shared__ bool is_first_block;
  if (threadIdx.x == 0) is_first_block = atomicAdd(out, 1.0f) == 0;
  __syncthreads();
  if (is_first_block) tile[threadIdx.x] = in[threadIdx.x];
  atomicAdd(out + 1, tile[threadIdx.x]);
}

KERNEL(write_one_past_the_end) {
  if (global_thread() < count) out[global_thread() + 1] = 1;
}

KERNEL(store_without_guard) { out[global_thread()] = 1; }

KERNEL(read_one_past_the_end) {
  if (global_thread() <= count) atomicAdd(out, __ldg(in + global_thread()));
}

KERNEL(shared_index_past_the_end) {
  __shared__ float tile[kBlock];
  tile[threadIdx.x + 1] = in[threadIdx.x];
  __syncthreads();
  atomicAdd(out, tile[1]);
}

KERNEL(misaligned_quad) {
  if (global_thread() == 0) out[0] = reinterpret_cast<const float4*>(in + 1)->y;
}

KERNEL(sum_without_atomic) {
  if (threadIdx.x == 0) out[0] += in[blockIdx.x];
}

KERNEL(byte_races_with_word) {
  if (global_thread() == 0) out[0] = 1;
  if (global_thread() == 1) reinterpret_cast<char*>(out)[2] = 1;
}

KERNEL(return_before_barrier) {
  if (global_thread() >= count) return;
  __syncthreads();
  out[global_thread()] = 1;
}

KERNEL(barrier_in_each_branch) {
  if (threadIdx.x % 2) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

KERNEL(return_before_ballot) {
  if (global_thread() >= count) return;
  out[global_thread()] = __ballot_sync(kAllLanes, in[global_thread()] > 0);
}

KERNEL(search_never_advances) {
  if (global_thread() > 0) return;
  while (atomicAdd(out, 0.0f) < in[0]) {
  }
}

KERNEL(reduction_too_short) {
  float sum = global_thread() < count ? in[global_thread()] : 0;
  for (int reach = 8; reach > 0; reach /= 2) sum += __shfl_down_sync(kAllLanes, sum, reach);
  if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
}
