#include <array>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "engine/api/check/checks.h"
#include "engine/base/random.h"
#include "engine/base/reason.h"
#include "engine/io/file_system.h"
#include "engine/spec/public_status.h"

namespace tessera::engine {
namespace {

// Each of the batches in flight then has its graph recorded and replayed, and the last batch is odd.
constexpr int kRows = 1001;
constexpr const char* kUsualFields =
    "label.column=y columns.class.type=IGNORE columns.id.type=CATEGORICAL columns.tags.type=MULTI "
    "columns.terms.type=WEIGHTED columns.terms.transform=LINEAR features.hash_buckets=5000 "
    "features.numeric_bins=4 "
    "model.hidden=24,12 training.epochs=1 training.holdout=0 training.train_batch_size=96 "
    "training.eval_batch_size=1001 precision=FP32 machine.threads=1";
// Rounding can take a unit across a ReLU's kink, which moves a model by far more than the rounding does.
// Adagrad magnifies that, so the cases with kinks use SGD.
constexpr const char* kWithoutKinks = "model.activation=LEAKY_RELU model.leaky_slope=1";
constexpr const char* kWithKinks = "training.optimizer.type=SGD training.optimizer.learning_rate=0.3";
constexpr const char* kWithoutBags = "columns.tags.type=IGNORE columns.terms.type=IGNORE";
// Between them, these two have every class of width.
constexpr const char* kAlignedWidths =
    "columns.x.embedding_dim=8 columns.z.embedding_dim=16 columns.color.embedding_dim=32 "
    "columns.id.embedding_dim=64 columns.tags.embedding_dim=128 columns.terms.embedding_dim=132";
constexpr const char* kOddWidths =
    "columns.x.embedding_dim=3 columns.id.embedding_dim=17 columns.color.embedding_dim=150";

struct Case {
  const char* name;
  const char* fields;
  double tolerance = 2e-5;  // For probabilities.
  bool has_kinks = false;
  const char* widths = "";
};

// One kernel has the plain update of each optimizer, and another that with 16-bit rows, penalties and
// clipping.
constexpr auto kCases = std::to_array<Case>({
    {"wide and deep, SGD, one large batch",
     "training.optimizer.type=SGD training.train_batch_size=1001 training.epochs=3", 2e-5, false,
     kAlignedWidths},
    {"DeepFM, Adagrad", "model.type=DEEPFM"},
    {"DLRM, row-wise Adagrad",
     "model.type=DLRM model.bottom_hidden=16 training.optimizer.type=ROWWISE_ADAGRAD"},
    {"DCN, Adam", "model.type=DCN training.optimizer.type=ADAM training.optimizer.epsilon=1e-4"},
    {"wide, FTRL", "model.type=WIDE training.optimizer.type=FTRL"},
    {"several classes, SGD with clipping",
     "label.column=class columns.y.type=IGNORE model.loss=SOFTMAX training.optimizer.type=SGD "
     "training.optimizer.clip_norm=0.05"},
    {"odd widths, Adagrad", "", 2e-5, false, kOddWidths},
    {"16-bit rows of odd widths, Adagrad", "model.row_precision=FP16", 5e-4, false, kOddWidths},
    {"combined embeddings, row-wise Adagrad with decay",
     "columns.id.encoding=QUOTIENT_REMAINDER columns.id.combine=PRODUCT "
     "training.optimizer.type=ROWWISE_ADAGRAD training.optimizer.weight_decay=0.01"},
    {"dropout, Adam with a penalty",
     "training.dropout=0.2 training.embedding_l2=0.01 training.optimizer.type=ADAM "
     "training.optimizer.epsilon=1e-4",
     2e-5, false, kAlignedWidths},
    {"rows cached from host memory, FTRL with clipping",
     "machine.device_cache=1KiB training.eval_batch_size=96 training.optimizer.type=FTRL "
     "training.optimizer.clip_norm=1"},
    {"ReLU in FP32", "", 5e-4, true},
    {"the same without the gradients' epilogues", "machine.gradient_epilogues=false", 5e-4, true},
    {"ReLU in TF32", "precision=TF32", 2e-3, true},
    {"ReLU in BF16", "precision=BF16", 8e-3, true},
    {"DCN with bottom layers in BF16, without the gradients' epilogues",
     "precision=BF16 model.type=DCN model.bottom_hidden=16 machine.gradient_epilogues=false", 8e-3, true},
    {"leaky ReLU and dropout in BF16",
     "precision=BF16 training.dropout=0.2 model.activation=LEAKY_RELU model.leaky_slope=0.5", 8e-3, true},
});

constexpr auto kCasesOfAllGpus = std::to_array<Case>({
    {"split tables on all GPUs", "machine.placement=SPLIT model.type=DEEP", 2e-5, false, kAlignedWidths},
    {"pooled tables on all GPUs, in BF16", "machine.placement=POOLED precision=BF16", 8e-3},
    {"whole and replicated tables on all GPUs, summed in order",
     "deterministic=true machine.placement=WHOLE machine.tables.color.placement=REPLICATED", 2e-5, false,
     kOddWidths},
});

std::string MakeRows() {
  Random random(1);
  std::string text = "y,class,x,z,color,id,tags,terms\n";
  for (int i = 0; i < kRows; ++i) {
    const double x = random.Normal();
    const double z = random.Normal();
    const uint64_t color = random.Below(3);
    const uint64_t id = random.Below(3000);
    std::string tags;
    std::string terms;
    for (uint64_t left = random.Below(5); left > 0; --left) {
      absl::StrAppend(&tags, tags.empty() ? "t" : "|t", random.Below(40));
      absl::StrAppend(&terms, terms.empty() ? "w" : " w", random.Below(300));
      absl::StrAppendFormat(&terms, ":%.2f", 2 * random.Uniform());
    }
    const double logit = x + x * z + static_cast<double>(color) - 1 + random.Normal();
    absl::StrAppendFormat(&text, "%d,k%d,%.3f,%.3f,c%d,i%d,%s,%s\n", logit > 0,
                          (logit > -1 ? 1 : 0) + (logit > 1 ? 1 : 0), x, z, color, id, tags, terms);
  }
  return text;
}

class Jobs {
 public:
  Jobs(std::string folder, double timeout_seconds, RunOptions options)
      : folder_(std::move(folder)), timeout_seconds_(timeout_seconds), options_(std::move(options)) {}

  std::string rows_path() const { return folder_ + "/rows.csv"; }

  absl::StatusOr<Deviation> CompareWithCpu(const Case& each, int gpus) const {
    const std::string fields =
        absl::StrCat(each.has_kinks ? kWithKinks : kWithoutKinks, " ", each.fields, " ", each.widths);
    TESSERA_ASSIGN_OR_RETURN(const std::vector<double> expected,
                             TrainAndPredict(fields + " machine.device=CPU"));
    TESSERA_ASSIGN_OR_RETURN(
        const std::vector<double> got,
        TrainAndPredict(absl::StrCat(fields, " machine.device=CUDA machine.ranks=", gpus)));
    return DeviationOf(got, expected, each.tolerance);
  }

  absl::StatusOr<Deviation> CompareWithoutGraphs() const {
    const std::string fields = absl::StrCat(kWithoutBags, " precision=TF32 machine.device=CUDA");
    TESSERA_ASSIGN_OR_RETURN(const std::vector<double> expected,
                             TrainAndPredict(fields + " machine.cuda_graphs=false"));
    std::string failure;
    const auto on_warning = [&](const Notice& warning) {
      if (warning.code == "no_cuda_graph") failure = static_cast<const std::string&>(warning);
    };
    TESSERA_ASSIGN_OR_RETURN(const std::vector<double> got, TrainAndPredict(fields, on_warning));
    if (!failure.empty()) return RunFailure("%s", failure);
    return DeviationOf(got, expected);
  }

  absl::StatusOr<Deviation> CompareMetrics() const {
    TESSERA_RETURN_IF_ERROR(TrainAndPredict("machine.device=CPU").status());
    std::map<std::string, std::vector<double>> figures;
    for (const char* device : {"CPU", "CUDA"}) {
      Scoring scoring{folder_ + "/job", {rows_path()}};
      TESSERA_RETURN_IF_ERROR(FromPublic(scoring.settings.Set("machine.device", device)));
      TESSERA_ASSIGN_OR_RETURN(const auto metrics, FromPublic(Evaluate(scoring, options_)));
      figures[device] = {metrics.auc.value_or(NAN), metrics.log_loss.value_or(NAN),
                         metrics.rmse.value_or(NAN)};
    }
    constexpr double kTolerance = 1e-4;
    return DeviationOf(figures["CUDA"], figures["CPU"], kTolerance);
  }

  absl::StatusOr<Deviation> Diverge() const {
    absl::Status status =
        TrainAndPredict(
            "model.type=DEEP training.optimizer.type=SGD training.optimizer.learning_rate=1e15 "
            "precision=TF32 machine.device=CUDA")
            .status();
    if (status.ok()) return RunFailure("a job that diverged did not say so");
    if (ReasonOf(status) != Reason::kDiverged) return status;
    return Deviation{};
  }

 private:
  absl::StatusOr<std::vector<double>> TrainAndPredict(
      const std::string& fields, const std::function<void(const Notice&)>& on_warning = {}) const {
    RunOptions options = options_;
    options.on_warning = on_warning;
    Job job;
    Scoring scoring{folder_ + "/job", {rows_path()}};
    TESSERA_RETURN_IF_ERROR(FromPublic(job.Set("job_dir", scoring.model)));
    TESSERA_RETURN_IF_ERROR(FromPublic(job.Set("input.train_files", rows_path())));
    const std::string all = absl::StrCat(kUsualFields, " machine.timeout=", timeout_seconds_, " ", fields);
    std::map<std::string, std::string> settings;
    for (const absl::string_view field : absl::StrSplit(all, ' ', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> setting = absl::StrSplit(field, '=');
      settings[setting.first] = setting.second;
    }
    settings.erase("columns." + settings["label.column"] + ".type");
    for (const auto& [path, value] : settings) {
      TESSERA_RETURN_IF_ERROR(FromPublic(job.Set(path, value)));
      if (path.starts_with("machine."))
        TESSERA_RETURN_IF_ERROR(FromPublic(scoring.settings.Set(path, value)));
    }
    TESSERA_RETURN_IF_ERROR(FromPublic(Train(job, options, Start::kRestart)).status());
    std::string csv;
    const auto collect = [&](std::string_view text) {
      csv += text;
      return Status();
    };
    TESSERA_RETURN_IF_ERROR(FromPublic(Predict(scoring, {.write = collect}, options_)));
    std::vector<double> numbers;  // Without the header, or the names of classes.
    for (const absl::string_view cell : absl::StrSplit(csv, absl::ByAnyChar(",\n"))) {
      if (double number = 0; absl::SimpleAtod(cell, &number)) numbers.push_back(number);
    }
    return numbers;
  }

  std::string folder_;
  double timeout_seconds_;
  RunOptions options_;
};

}  // namespace

absl::StatusOr<std::vector<Check>> JobChecks(const std::string& folder,
                                             const std::vector<Findings::Gpu>& gpus, double timeout_seconds,
                                             const RunOptions& options) {
  const Jobs jobs(folder, timeout_seconds, options);
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(LocalFileSystem(), jobs.rows_path(), MakeRows()));
  std::vector<Check> checks;
  for (const Case& each : kCases) {
    if (absl::StrContains(each.fields, "precision=BF16") && !gpus[0].facts.has_bf16()) continue;
    checks.push_back({each.name, [=] { return jobs.CompareWithCpu(each, 1); }});
  }
  checks.push_back(
      {"a replayed graph gives the bits of plain launches", [=] { return jobs.CompareWithoutGraphs(); }});
  checks.push_back({"an evaluation's metrics", [=] { return jobs.CompareMetrics(); }});
  checks.push_back({"divergence is noticed", [=] { return jobs.Diverge(); }});
  for (const Case& each : std::span(kCasesOfAllGpus).first(gpus.size() > 1 ? kCasesOfAllGpus.size() : 0))
    checks.push_back({each.name, [=, count = std::ssize(gpus)] { return jobs.CompareWithCpu(each, count); }});
  return checks;
}

}  // namespace tessera::engine
