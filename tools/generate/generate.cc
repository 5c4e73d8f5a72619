#include "tools/generate/generate.h"

#include <algorithm>
#include <vector>

#include "engine/base/text.h"
#include "engine/features/statistics.h"
#include "engine/io/output_file.h"
#include "engine/monitor/output_guard.h"
#include "kernels/cpu/cpu_backend.h"
#include "tools/generate/workloads.h"

namespace tessera::engine {
namespace {

// Scales a workload's terms so that all workloads are about equally hard, with about a quarter positives.
class PlantedModel {
 public:
  explicit PlantedModel(Workload& workload) {
    constexpr int kTrialRows = 4000;
    Random random(~uint64_t{0});
    std::vector<double> mains;
    std::vector<double> interactions;
    std::string text;
    for (int i = 0; i < kTrialRows; ++i, text.clear()) {
      const PlantedTerms terms = workload.AppendRow(random, text);
      mains.push_back(terms.main);
      interactions.push_back(terms.interaction);
    }
    std::sort(mains.begin(), mains.end());
    std::sort(interactions.begin(), interactions.end());
    main_ = MomentsOf(mains, false);
    interaction_ = MomentsOf(interactions, false);
  }

  float Logit(const PlantedTerms& terms) const {
    return static_cast<float>(-1.5 + 1.1 * (terms.main - main_.mean) / main_.stddev +
                              0.8 * (terms.interaction - interaction_.mean) / interaction_.stddev);
  }

 private:
  Moments main_;
  Moments interaction_;
};

}  // namespace

absl::StatusOr<GeneratedFile> Generate(FileSystem& file_system, const GenerateOptions& options,
                                       Reporter& reporter) {
  if (options.rows < 1) return BadJob("--rows is %d, but must be at least 1", options.rows);
  const std::unique_ptr<Workload> workload = CreateWorkload(options.workload, options.cover_all_rows);
  if (workload == nullptr) {
    return BadJob("there is no workload %s%s", Quote(options.workload),
                  SuggestNearest(options.workload, WorkloadNames()));
  }
  if (options.cover_all_rows && static_cast<uint64_t>(options.rows) < workload->RowsToCover()) {
    reporter.Warn({"few_rows", absl::StrFormat("it takes %s rows to reach every table row",
                                               FormatCount(workload->RowsToCover()))});
  }
  TESSERA_RETURN_IF_ERROR(CheckIsNoModelFile(file_system, options.path));
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, CreateOutput(file_system, options.path));

  const PlantedModel model(*CreateWorkload(options.workload, false));
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = CreateCpuBackend(pool);
  MemoryPlan plan(DeviceKind::kCpu);
  const LabelSpec classes;
  MetricBuffers buffers(plan, classes);  // NOLINT(misc-const-correctness): the plan fills it in.
  TESSERA_RETURN_IF_ERROR(plan.Allocate(*backend));
  MetricsAccumulator best(classes, *backend, buffers);
  GeneratedFile result;
  Random random(options.seed);
  std::string text = workload->Header();
  for (int64_t row = 1; row <= options.rows; ++row) {
    const size_t label_at = text.size();
    const float logit = model.Logit(workload->AppendRow(random, text += '0'));
    const bool is_positive = random.Uniform() < EvaluateLoss(LossKind::kLogistic, logit, 0).prediction;
    if (is_positive) text[label_at] = '1';
    text += '\n';
    const float label = is_positive ? 1 : 0;
    const LossValue value = EvaluateLoss(LossKind::kLogistic, logit, label);
    constexpr float kWeight = 1;
    best.AddScores({LossKind::kLogistic, 1, &label, &kWeight, &value.prediction});
    best.AddSums(1, {.weight = kWeight, .loss = value.loss});
    result.positives += static_cast<int>(is_positive);

    constexpr size_t kWriteBytes = 1 << 20;
    if (text.size() < kWriteBytes && row < options.rows) continue;
    if (reporter.StopRequested()) return absl::CancelledError("interrupted");
    TESSERA_RETURN_IF_ERROR(file->Append(text));
    result.text_bytes += text.size();
    text.clear();
  }
  TESSERA_RETURN_IF_ERROR(file->Commit());
  TESSERA_ASSIGN_OR_RETURN(result.best, best.Finish());
  return result;
}

}  // namespace tessera::engine
