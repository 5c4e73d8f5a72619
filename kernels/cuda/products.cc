#include "kernels/cuda/products.h"

#include <cstdint>

namespace tessera::cuda {
namespace {

// Every matrix starts at a multiple of kColumnMultiple entries.
constexpr uint32_t kAlignment = kColumnMultiple * sizeof(Bf16);

int DepthOf(const Product& p) { return p.a_transposed ? p.a.rows : p.a.columns; }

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

  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatrixLayout_t a = nullptr;
  cublasLtMatrixLayout_t b = nullptr;
  cublasLtMatrixLayout_t c = nullptr;
  cublasLtMatmulHeuristicResult_t choice{};
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
};

Products::Products() = default;

Products::~Products() {
  if (handle_ != nullptr) cublasLtDestroy(handle_);
}

cublasStatus_t Products::Open(bool in_tf32) {
  in_tf32_ = in_tf32;
  return cublasLtCreate(&handle_);
}

void Products::SetWorkspace(std::span<std::byte> workspace) {
  workspace_ = workspace;
  plans_.clear();
}

// The first choice is taken. Timing several would make the bits differ from run to run.
cublasStatus_t Products::MakePlan(const Product& p, Plan& plan) const {
  cublasStatus_t failure = CUBLAS_STATUS_SUCCESS;
  const auto ok = [&](cublasStatus_t status) { return (failure = status) == CUBLAS_STATUS_SUCCESS; };
  const auto describe = [&](LayerInput matrix, cublasLtMatrixLayout_t& layout) {
    return ok(cublasLtMatrixLayoutCreate(&layout, matrix.is_bf16 ? CUDA_R_16BF : CUDA_R_32F, matrix.columns,
                                         matrix.rows, matrix.pitch));
  };
  const cublasComputeType_t compute =
      in_tf32_ && !p.a.is_bf16 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  int found = 0;
  const bool is_asked =
      describe(p.a, plan.a) && describe(p.b, plan.b) && describe(p.c, plan.c) &&
      ok(cublasLtMatmulDescCreate(&plan.operation, compute, CUDA_R_32F)) &&
      ok(plan.Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N)) &&
      ok(plan.Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, p.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N)) &&
      ok(plan.Set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, p.epilogue.kind)) &&
      ok(plan.Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.epilogue.bias)) &&
      (p.epilogue.signs == nullptr ||
       (ok(plan.Set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, p.epilogue.signs)) &&
        ok(plan.Set<int64_t>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD,
                             int64_t{32} * SignFloats(p.c.columns))))) &&
      ok(cublasLtMatmulPreferenceCreate(&plan.preference)) &&
      ok(plan.Prefer<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_.size())) &&
      // Partial sums must not be rounded to the result's type.
      ok(plan.Prefer<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, kAlignment)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kAlignment)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kAlignment)) &&
      ok(plan.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kAlignment)) &&
      ok(cublasLtMatmulAlgoGetHeuristic(handle_, plan.operation, plan.b, plan.a, plan.c, plan.c,
                                        plan.preference, 1, &plan.choice, &found));
  if (!is_asked) return failure;
  return found > 0 && plan.choice.state == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                                                 : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t Products::Multiply(cudaStream_t stream, const Product& p) {
  constexpr size_t kMostPlans = 4096;  // Batches that end early come in every size.
  int64_t flags = p.epilogue.kind;
  for (const bool flag : {p.a_transposed, p.b_transposed, p.a.is_bf16, p.c.is_bf16})
    flags = 2 * flags + (flag ? 1 : 0);
  // An algorithm may rely on the alignment of the pointers that it was chosen with.
  const Shape shape = {p.c.rows,
                       p.c.columns,
                       DepthOf(p),
                       p.a.pitch,
                       p.b.pitch,
                       p.c.pitch,
                       flags,
                       reinterpret_cast<intptr_t>(p.epilogue.bias),
                       reinterpret_cast<intptr_t>(p.epilogue.signs)};
  if (plans_.size() == kMostPlans) plans_.clear();
  std::unique_ptr<Plan>& plan = plans_[shape];
  if (plan == nullptr) {
    plan = std::make_unique<Plan>();
    plan->status = MakePlan(p, *plan);
  }
  if (plan->status != CUBLAS_STATUS_SUCCESS) return plan->status;
  const float one = 1;
  const float zero = 0;
  return cublasLtMatmul(handle_, plan->operation, &one, p.b.data, plan->b, p.a.data, plan->a, &zero, p.c.data,
                        plan->c, p.c.data, plan->c, &plan->choice.algo, workspace_.data(), workspace_.size(),
                        stream);
}

}  // namespace tessera::cuda
