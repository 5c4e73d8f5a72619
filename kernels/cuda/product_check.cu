#include <cmath>

#include "kernels/cuda/product_check.h"
#include "kernels/cuda/vector_access.cuh"

namespace tessera::cuda {
namespace {

constexpr int kRowPeriod = CheckScratch::kRowPeriod;
constexpr int kColumnPeriod = CheckScratch::kColumnPeriod;

// -2, -1, 1 or 2: never 0, so that every term counts.
__device__ float MadeUp(uint32_t term, uint32_t phase) {
  uint32_t bits = (term * 32 + phase) * 0x9E3779B1U;
  bits = (bits ^ bits >> 15) * 0x85EBCA6BU;
  const int pick = static_cast<int>(bits >> 30);
  return static_cast<float>(pick < 2 ? pick - 2 : pick - 1);
}
__device__ float EntryOfA(int row, int term) { return MadeUp(term, row % kRowPeriod); }
__device__ float EntryOfB(int column, int term) { return MadeUp(term, kRowPeriod + column % kColumnPeriod); }
// No sum with it is 0, where a ReLU's gradient may go either way.
__device__ float EntryOfBias(int column) { return static_cast<float>(column % kColumnPeriod) - 4.5F; }

enum class Role : uint8_t { kA, kB, kBias, kResult };

__global__ void FillKernel(LayerOutput matrix, Role role, bool rows_are_terms) {
  const Place at(matrix.columns);
  if (at.row >= matrix.rows) return;
  const auto entry = [&](int column) {
    const int term = rows_are_terms ? static_cast<int>(at.row) : column;
    const int other = rows_are_terms ? column : static_cast<int>(at.row);
    if (role == Role::kA) return EntryOfA(other, term);
    if (role == Role::kB) return EntryOfB(other, term);
    return role == Role::kBias ? EntryOfBias(column) : NAN;
  };
  Store({entry(at.column), entry(at.column + 1), entry(at.column + 2), entry(at.column + 3)}, matrix, at);
}

__global__ void ExpectedSumsKernel(int depth, int signs_depth, CheckScratch* scratch) {
  const Team team = Team::Join(kWarp);
  const auto index = static_cast<int>(team.index);
  if (index >= (signs_depth > 0 ? 2 : 1) * CheckScratch::kSums) return;
  const int row = index % CheckScratch::kSums / kColumnPeriod;
  float sum = 0;
  for (int term = team.lane; term < (index < CheckScratch::kSums ? depth : signs_depth); term += kWarp)
    sum += (row < kRowPeriod ? EntryOfA(row, term) : 1) * EntryOfB(index % kColumnPeriod, term);
  sum = team.Sum(sum);
  if (team.lane == 0) scratch->sums[index] = sum;
  if (ThreadIndex() == 0) scratch->mismatches = 0;
}

// What follows the sum.
struct Expected {
  bool has_bias = false;
  bool has_relu = false;
  bool has_gate = false;
  bool is_bias_gradient = false;
};

__global__ void CompareKernel(LayerInput result, Expected expected, CheckScratch* scratch) {
  const Place at(result.columns);
  if (at.row >= result.rows) return;
  const int row = expected.is_bias_gradient ? kRowPeriod : static_cast<int>(at.row) % kRowPeriod;
  const auto differs = [&](float got, int column) {
    const float* sum = scratch->sums + row * kColumnPeriod + column % kColumnPeriod;
    float value = *sum + (expected.has_bias ? EntryOfBias(column) : 0);
    if (expected.has_relu) value = fmaxf(value, 0);
    if (expected.has_gate && sum[CheckScratch::kSums] + EntryOfBias(column) < 0) value = 0;
    // Bf16 may be rounded before the bias is added, and again after.
    const float slack = result.is_bf16 ? (fabsf(*sum) + fabsf(value)) * 0x1p-7F : 0;
    return fabsf(got - value) <= slack ? 0U : 1U;
  };
  const float4 got = Load(result, at);
  const uint32_t count = differs(got.x, at.column) + differs(got.y, at.column + 1) +
                         differs(got.z, at.column + 2) + differs(got.w, at.column + 3);
  if (count > 0) atomicAdd(&scratch->mismatches, count);
}

cudaError_t Fill(cudaStream_t stream, LayerInput matrix, Role role, bool rows_are_terms = false) {
  return Launch<FillKernel>(ThreadsFor(matrix), stream, Writable(matrix), role, rows_are_terms);
}

// Without rows if there is none.
LayerInput BiasOf(const Product& product) {
  LayerInput bias = product.c;
  bias.data = product.epilogue.bias;
  bias.rows = bias.data == nullptr ? 0 : 1;
  return bias;
}

}  // namespace

cudaError_t MakeUpOperands(cudaStream_t stream, const Product& product) {
  const bool writes_bias = product.epilogue.kind == CUBLASLT_EPILOGUE_BGRADA;
  LayerInput addend = product.c;  // Like a bias in each row. It may lie where the result does.
  addend.data = product.addend;
  addend.rows = addend.data == nullptr ? 0 : addend.rows;
  for (const cudaError_t error : {Fill(stream, product.a, Role::kA, product.a_transposed),
                                  Fill(stream, product.b, Role::kB, !product.b_transposed),
                                  Fill(stream, product.c, Role::kResult), Fill(stream, addend, Role::kBias),
                                  Fill(stream, BiasOf(product), writes_bias ? Role::kResult : Role::kBias)}) {
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

cudaError_t CountMismatches(cudaStream_t stream, const Product& product, int signs_depth,
                            CheckScratch* scratch) {
  const cublasLtEpilogue_t kind = product.epilogue.kind;
  Expected expected;
  expected.has_relu = kind == CUBLASLT_EPILOGUE_RELU_BIAS || kind == CUBLASLT_EPILOGUE_RELU_AUX_BIAS;
  expected.has_bias = expected.has_relu || kind == CUBLASLT_EPILOGUE_BIAS || product.addend != nullptr;
  expected.has_gate = kind == CUBLASLT_EPILOGUE_DRELU;
  cudaError_t error =
      Launch<ExpectedSumsKernel>(int64_t{expected.has_gate ? 2 : 1} * CheckScratch::kSums * kWarp, stream,
                                 product.depth(), expected.has_gate ? signs_depth : 0, scratch);
  if (error != cudaSuccess) return error;
  error = Launch<CompareKernel>(ThreadsFor(product.c), stream, LayerInput(product.c), expected, scratch);
  if (error != cudaSuccess || kind != CUBLASLT_EPILOGUE_BGRADA) return error;
  expected.is_bias_gradient = true;
  return Launch<CompareKernel>(ThreadsFor(BiasOf(product)), stream, BiasOf(product), expected, scratch);
}

}  // namespace tessera::cuda
