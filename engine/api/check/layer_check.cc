#include <vector>

#include "engine/api/check/checks.h"
#include "engine/base/random.h"
#include "engine/memory/memory_plan.h"
#include "kernels/cpu/cpu_backend.h"

namespace tessera::engine {
namespace {

constexpr int kExamples = 1031;  // A prime, which no split of a sum divides.
constexpr int kInputs = 72;
constexpr int kUnits = 40;
constexpr int kOutputs = 24;

// A matrix of floats, and room for it in bfloat16.
struct Operand {
  Matrix<float> floats() const { return {values.device.data(), rows, columns, columns}; }

  int rows = 0;
  int columns = 0;
  Mirrored<float> values;
  std::span<Bf16> rounded;
};

class TwoLayers {
 public:
  TwoLayers(Backend& backend, bool in_bf16) : backend_(backend), in_bf16_(in_bf16), plan_(backend.kind()) {}

  absl::StatusOr<std::vector<float>> Run() {
    constexpr MemoryPlan::Purpose kPurpose{"layers"};
    for (const std::vector<Operand*>& list : {Given(), Results(), {&hidden_, &hidden_gradient_}}) {
      for (Operand* each : list) {
        plan_.OnBoth(kPurpose, each->rows * each->columns, each->values);
        plan_.OnDevice(kPurpose, each->rows * each->columns, each->rounded);
      }
    }
    plan_.OnDevice(kPurpose, kExamples * SignFloats(kUnits), signs_);
    plan_.OnDevice(kPurpose, kWeightGradientScratchFloats, scratch_);
    plan_.OnDevice(kPurpose, MatrixWorkspaceBytes(backend_.kind()), workspace_);
    TESSERA_RETURN_IF_ERROR(plan_.Allocate(backend_));
    backend_.SetMatrixWorkspace(workspace_);
    backend_.SelectAlgorithms([this] { Compute(); });

    Random random(1);
    for (const Operand* each : Given()) {
      // No unit gets exactly 0, where a ReLU's gradient may go either way.
      for (float& value : each->values.host)
        value = static_cast<float>(random.Below(3)) - (each == &bias_ ? 1.5F : 1);
      each->values.Upload(backend_, Stream::kCompute, each->values.host.size());
      if (in_bf16_) backend_.Convert(each->floats(), AsMultiplied(*each));
    }
    Compute();
    for (const Operand* each : Results())
      each->values.Download(backend_, Stream::kCompute, each->values.host.size());
    TESSERA_RETURN_IF_ERROR(backend_.Finish());
    std::vector<float> results;
    for (const Operand* each : Results())
      results.insert(results.end(), each->values.host.begin(), each->values.host.end());
    return results;
  }

 private:
  std::vector<Operand*> Given() {
    return {&input_, &weights_, &bias_, &top_weights_, &top_bias_, &output_gradient_};
  }
  std::vector<Operand*> Results() {
    return {&scored_, &output_, &weight_gradient_, &bias_gradient_, &input_gradient_};
  }

  LayerOutput AsMultiplied(const Operand& each) const {
    if (!in_bf16_) return each.floats();
    return Matrix<Bf16>{each.rounded.data(), each.rows, each.columns, each.columns};
  }

  void Compute() {
    const LayerOutput hidden = AsMultiplied(hidden_);
    LayerForward first{AsMultiplied(input_), AsMultiplied(weights_), bias_.floats().data, kRelu,
                       scored_.floats(),     bias_.rounded.data()};
    backend_.Forward(first);
    first.output = hidden;
    first.signs = signs_.data();
    backend_.Forward(first);
    backend_.Forward(
        {hidden, AsMultiplied(top_weights_), top_bias_.floats().data, kNoActivation, output_.floats()});
    backend_.InputGradient({AsMultiplied(output_gradient_), AsMultiplied(top_weights_), hidden, kRelu,
                            AsMultiplied(hidden_gradient_), signs_.data()});
    backend_.WeightGradient({AsMultiplied(input_), AsMultiplied(hidden_gradient_), weight_gradient_.floats(),
                             bias_gradient_.floats().data, scratch_.data()});
    backend_.InputGradient({AsMultiplied(hidden_gradient_),
                            AsMultiplied(weights_),
                            {},
                            kNoActivation,
                            input_gradient_.floats()});
  }

  Backend& backend_;
  const bool in_bf16_;
  Operand input_{kExamples, kInputs};
  Operand weights_{kInputs, kUnits};
  Operand bias_{1, kUnits};
  Operand top_weights_{kUnits, kOutputs};
  Operand top_bias_{1, kOutputs};
  Operand output_gradient_{kExamples, kOutputs};
  Operand hidden_{kExamples, kUnits};
  Operand hidden_gradient_{kExamples, kUnits};
  Operand scored_{kExamples, kUnits};
  Operand output_{kExamples, kOutputs};
  Operand weight_gradient_{kInputs, kUnits};
  Operand bias_gradient_{1, kUnits};
  Operand input_gradient_{kExamples, kInputs};
  std::span<float> signs_;
  std::span<float> scratch_;
  std::span<std::byte> workspace_;
  MemoryPlan plan_;
};

}  // namespace

absl::StatusOr<Deviation> CompareLayers(Backend& gpu, bool in_bf16) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> cpu = CreateCpuBackend(pool);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<float> expected, TwoLayers(*cpu, false).Run());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<float> got, TwoLayers(gpu, in_bf16).Run());
  return DeviationOf(got, expected);
}

}  // namespace tessera::engine
