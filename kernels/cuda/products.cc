#include "kernels/cuda/products.h"

#include <cstdint>

#include "absl/strings/str_format.h"

namespace tessera::cuda {
namespace {

// Every matrix starts at a multiple of kColumnMultiple entries.
constexpr uint32_t kAlignment = kColumnMultiple * sizeof(Bf16);

constexpr int kMostCandidates = 16;

// An algorithm may rely on the alignment of the pointers that it was chosen with.
int64_t AlignmentOf(const void* pointer) {
  const auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(pointer) | 256);
  return pointer == nullptr ? 0 : bits & -bits;
}

}  // namespace

// cuBLAS is column-major and so sees each matrix transposed: it computes c' = b' * a'.
struct Products::Plan {
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() {
    for (cublasLtMatrixLayout_t layout : {a, b, c}) {
      if (layout != nullptr) cublasLtMatrixLayoutDestroy(layout);
    }
    if (operation != nullptr) cublasLtMatmulDescDestroy(operation);
    if (preference != nullptr) cublasLtMatmulPreferenceDestroy(preference);
  }

  template <typename T>
  cublasStatus_t Set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    return cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value),
                                          sizeof(value));
  }
  template <typename T>
  cublasStatus_t Prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) const {
    return cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value));
  }

  cublasStatus_t PointAt(const Epilogue& epilogue) const {
    const cublasStatus_t status = Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
    if (status != CUBLAS_STATUS_SUCCESS || epilogue.signs == nullptr) return status;
    return Set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, epilogue.signs);
  }

  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatrixLayout_t a = nullptr;
  cublasLtMatrixLayout_t b = nullptr;
  cublasLtMatrixLayout_t c = nullptr;
  cublasLtMatmulAlgo_t algorithm{};
};

Products::Products() = default;

Products::~Products() {
  if (handle_ != nullptr) cublasLtDestroy(handle_);
}

cublasStatus_t Products::Open(bool in_tf32, CheckScratch* scratch) {
  in_tf32_ = in_tf32;
  scratch_ = scratch;
  return cublasLtCreate(&handle_);
}

void Products::SetWorkspace(std::span<std::byte> workspace) {
  workspace_ = workspace;
  plans_.clear();
}

Products::Shape Products::ShapeOf(const Product& p) {
  int64_t flags = p.epilogue.kind;
  for (const bool flag : {p.a_transposed, p.b_transposed, p.a.is_bf16, p.c.is_bf16, p.addend != nullptr})
    flags = 2 * flags + (flag ? 1 : 0);
  return {p.c.rows,
          p.c.columns,
          p.depth(),
          p.a.pitch,
          p.b.pitch,
          p.c.pitch,
          flags,
          AlignmentOf(p.epilogue.bias),
          AlignmentOf(p.epilogue.signs)};
}

cublasStatus_t Products::Describe(const Product& p, Plan& plan) const {
  cublasStatus_t failure = CUBLAS_STATUS_SUCCESS;
  const auto ok = [&](cublasStatus_t status) { return (failure = status) == CUBLAS_STATUS_SUCCESS; };
  const auto describe = [&](LayerInput matrix, cublasLtMatrixLayout_t& layout) {
    return ok(cublasLtMatrixLayoutCreate(&layout, matrix.is_bf16 ? CUDA_R_16BF : CUDA_R_32F, matrix.columns,
                                         matrix.rows, matrix.pitch));
  };
  const cublasComputeType_t compute =
      in_tf32_ && !p.a.is_bf16 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const bool is_described =
      describe(p.a, plan.a) && describe(p.b, plan.b) && describe(p.c, plan.c) &&
      ok(cublasLtMatmulDescCreate(&plan.operation, compute, CUDA_R_32F)) &&
      ok(plan.Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N)) &&
      ok(plan.Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, p.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N)) &&
      ok(plan.Set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, p.epilogue.kind)) &&
      ok(plan.PointAt(p.epilogue)) &&
      (p.epilogue.signs == nullptr ||
       ok(plan.Set<int64_t>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t{32} * SignFloats(p.c.columns)))) &&
      ok(cublasLtMatmulPreferenceCreate(&plan.preference)) &&
      ok(plan.Prefer<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_.size())) &&
      // Partial sums must not be rounded to the result's type.
      ok(plan.Prefer<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, kAlignment)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kAlignment)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kAlignment)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kAlignment));
  return is_described ? CUBLAS_STATUS_SUCCESS : failure;
}

cublasStatus_t Products::Run(cudaStream_t stream, const Product& p, const Plan& plan) const {
  if (const cublasStatus_t status = plan.PointAt(p.epilogue); status != CUBLAS_STATUS_SUCCESS) return status;
  const float one = 1;
  const float beta = p.addend == nullptr ? 0 : 1;
  return cublasLtMatmul(handle_, plan.operation, &one, p.b.data, plan.b, p.a.data, plan.a, &beta,
                        p.addend == nullptr ? p.c.data : p.addend, plan.c, p.c.data, plan.c, &plan.algorithm,
                        workspace_.data(), workspace_.size(), stream);
}

absl::StatusOr<Products::Trial> Products::Try(cudaStream_t stream, const Product& p, const Plan& plan) {
  cudaError_t error = MakeUpOperands(stream, p);
  const cublasStatus_t status = error == cudaSuccess ? Run(stream, p, plan) : CUBLAS_STATUS_SUCCESS;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
      status == CUBLAS_STATUS_ARCH_MISMATCH) {
    cudaGetLastError();  // Or the next launch would be blamed.
    return Trial::kRefused;
  }
  // Passing over this too would make a job's bits depend on what is free.
  if (status != CUBLAS_STATUS_SUCCESS) {
    return absl::InternalError(absl::StrFormat(
        "%s. If the GPU is full, cuBLAS cannot load its kernels; free it, or lower `machine.device_memory`",
        cublasLtGetStatusString(status)));
  }
  uint32_t mismatches = 0;
  if (error == cudaSuccess) error = CountMismatches(stream, p, signs_depths_[p.epilogue.signs], scratch_);
  if (error == cudaSuccess)
    error = cudaMemcpyAsync(&mismatches, &scratch_->mismatches, sizeof(mismatches), cudaMemcpyDeviceToHost,
                            stream);
  if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
  if (error != cudaSuccess) return absl::InternalError(cudaGetErrorString(error));
  return mismatches == 0 ? Trial::kRight : Trial::kWrong;
}

// They are tried in cuBLAS's order. Timing them would make the bits differ from run to run.
absl::StatusOr<bool> Products::Select(cudaStream_t stream, const Product& p) {
  const Shape shape = ShapeOf(p);
  // Signs have no documented layout, so only reading them back shows whether they were written rightly.
  if (const auto known = plans_.find(shape);
      known != plans_.end() && (known->second == nullptr || p.epilogue.signs == nullptr))
    return known->second != nullptr;
  if (p.epilogue.kind == CUBLASLT_EPILOGUE_RELU_AUX_BIAS) signs_depths_[p.epilogue.signs] = p.depth();

  auto plan = std::make_unique<Plan>();
  std::array<cublasLtMatmulHeuristicResult_t, kMostCandidates> candidates{};
  int found = 0;
  cublasStatus_t status = Describe(p, *plan);
  if (status == CUBLAS_STATUS_SUCCESS) {
    status = cublasLtMatmulAlgoGetHeuristic(handle_, plan->operation, plan->b, plan->a, plan->c, plan->c,
                                            plan->preference, kMostCandidates, candidates.data(), &found);
  }
  int wrong = 0;
  for (const auto& candidate : std::span(candidates).first(status == CUBLAS_STATUS_SUCCESS ? found : 0)) {
    if (candidate.state != CUBLAS_STATUS_SUCCESS) continue;
    plan->algorithm = candidate.algo;
    const absl::StatusOr<Trial> trial = Try(stream, p, *plan);
    if (!trial.ok()) return trial.status();
    wrong += static_cast<int>(*trial == Trial::kWrong);
    counts_.rejected += static_cast<int>(*trial == Trial::kWrong);
    if (*trial != Trial::kRight) continue;
    ++counts_.accepted;
    plans_[shape] = std::move(plan);
    return true;
  }
  // Releases of cuBLAS refuse an epilogue with several statuses, so any of them means that.
  if (p.epilogue.kind != CUBLASLT_EPILOGUE_DEFAULT) {
    ++counts_.unfused;
    plans_[shape] = nullptr;
    return false;
  }
  const std::string product =
      absl::StrFormat("%d x %d by %d x %d", p.c.rows, p.depth(), p.depth(), p.c.columns);
  if (wrong == 0) {
    return absl::InternalError(absl::StrFormat(
        "cuBLAS has no algorithm to multiply %s (%s)", product,
        cublasLtGetStatusString(status == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_NOT_SUPPORTED : status)));
  }
  return absl::InternalError(absl::StrFormat(
      "cuBLAS multiplies %s wrongly with every algorithm that it offers. Install another release of CUDA or "
      "try another GPU, and test it with `tessera check-device`; `machine.device=cpu` does without",
      product));
}

absl::StatusOr<bool> Products::Multiply(cudaStream_t stream, const Product& p) {
  const auto plan = plans_.find(ShapeOf(p));
  if (plan == plans_.end()) {
    return absl::InternalError(absl::StrFormat("no algorithm was selected for %d x %d by %d x %d", p.c.rows,
                                               p.depth(), p.depth(), p.c.columns));
  }
  if (plan->second == nullptr) return false;
  const cublasStatus_t status = Run(stream, p, *plan->second);
  if (status != CUBLAS_STATUS_SUCCESS) return absl::InternalError(cublasLtGetStatusString(status));
  return true;
}

}  // namespace tessera::cuda
