// What a job reports, for people and as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/embedding/tables/key_map.h"
#include "engine/model/metrics.h"
#include "engine/monitor/plan_report.h"

namespace tessera::engine {

struct Summary {
  enum class Status : uint8_t { kFinished, kInterrupted, kFailed };

  Status status = Status::kFinished;
  std::string error;
  bool has_diverged = false;
  std::vector<std::string> warnings;  // Of this run.
  int threads = 0;                    // Of a rank.
  int64_t steps = 0;
  int64_t train_rows = 0;    // Over all epochs.
  int64_t bad_rows = 0;      // In the training files, each counted once.
  int64_t resumed_from = 0;  // A step.
  int64_t rows_of_this_run = 0;
  bool saved_model = false;
  std::optional<int64_t> model_step;  // Of the model that this job has left, whose scores these are.
  bool keeps_earlier_model = false;   // The directory's model is still that of an earlier run.
  struct Best {
    int64_t step = 0;
    double score = 0;
  };
  std::optional<Best> best;
  struct EarlyStopping {
    int64_t step = 0;  // Where the checks ended.
    int64_t best_step = 0;
    int64_t best_epochs = 0;  // 0 if that step ended none.
    bool refit = false;
  };
  std::optional<EarlyStopping> early_stopping;
  std::vector<HitCounts> table_hits;
  PlanReport plan;
  std::optional<Metrics> eval;
  std::optional<Metrics> holdout;  // See EarlyStoppingState.
  std::vector<RankUsage> usage;    // By rank. After a failure, the ranks cannot tell each other theirs.

  struct ExactTable {
    std::string name;
    uint64_t capacity = 0;
    uint32_t admit_count = 0;
    ExactCounts counts;
  };
  std::vector<ExactTable> exact_tables;

  struct Seconds {
    double start = 0;  // Sampling, planning and allocating.
    double train = 0;  // From the first read to the last step.
    // Three parts of that, on the first rank.
    double input = 0;
    double keys = 0;
    double steps = 0;
    double save = 0;
    double eval = 0;
  } seconds;

  // Of all ranks, during training.
  TierCounts CountTiers() const {
    TierCounts counts;
    for (const RankUsage& rank : usage) counts += rank.tiers;
    return counts;
  }
  RankUsage::CpuSeconds CountCpuSeconds() const;
  // What held training up the most.
  enum class Stage : uint8_t { kReading, kParsing, kKeys, kSteps };
  Stage Bottleneck() const;
  double RowsPerSecond() const {
    return seconds.train > 0 ? static_cast<double>(rows_of_this_run) / seconds.train : 0;
  }
};

// A sentence on the bottleneck, with what would help.
std::string DescribeBottleneck(const Summary& summary);
std::string DescribeMetrics(const Metrics& metrics);
std::string DescribeSummary(const Summary& summary, const std::string& directory);
const char* StatusName(Summary::Status status);
std::string ToJson(const Summary& summary);
// The least that tells of a failure, in under 4 KiB.
std::string BriefJson(int64_t steps, const std::string& error);
std::string ToJson(const PlanReport& plan);
std::string ToJson(const Metrics& metrics);

}  // namespace tessera::engine
