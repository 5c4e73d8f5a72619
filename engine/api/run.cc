#include "tessera/run.h"

#include "engine/api/internals.h"
#include "engine/io/output_file.h"
#include "engine/io/pipe.h"
#include "engine/monitor/output_guard.h"
#include "engine/train/score.h"
#include "engine/train/train.h"

namespace tessera {
namespace {

using engine::Rank;
using engine::RankUse;

// Every rank gets the same from `body`, and this process's first returns it.
template <typename Result, typename Body>
StatusOr<Result> ResultOf(const char* what, const Job& job, RankUse use, const RunOptions& options,
                          const Body& body) {
  return engine::Guarded([&]() -> absl::StatusOr<Result> {
    Result result;
    const auto run = [&](const Rank& rank, const pb::Job& fields) {
      TESSERA_ASSIGN_OR_RETURN(Result own, body(rank, fields));
      if (rank.peers.rank() % rank.ranks_in_process == 0) result = std::move(own);
      return absl::OkStatus();
    };
    TESSERA_RETURN_IF_ERROR(engine::RunJob(what, Internals::FieldsOf(job), use, options, run));
    return result;
  });
}

class CallbackFile final : public engine::WritableFile {
 public:
  explicit CallbackFile(const PredictionOutput& output) : output_(output) {}
  absl::Status Append(std::string_view bytes) override { return engine::FromPublic(output_.write(bytes)); }
  absl::Status Commit() override { return absl::OkStatus(); }

 private:
  const PredictionOutput& output_;
};

absl::StatusOr<std::unique_ptr<engine::WritableFile>> OpenOutput(const Rank& rank, const Scoring& scoring,
                                                                 const PredictionOutput& output) {
  if (output.path.empty() && !output.write)
    return engine::BadJob("the predictions need a path or a callback");
  if (output.path.empty() || !rank.is_first()) return std::make_unique<CallbackFile>(output);
  std::vector<std::string> named = scoring.files;
  std::erase_if(named,
                [&](const std::string& name) { return IsPipe(rank.file_system, name).value_or(false); });
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> inputs, ExpandPaths(rank.file_system, named));
  for (const auto* paths : {&inputs, &scoring.files})
    TESSERA_RETURN_IF_ERROR(CheckIsNoneOf(rank.file_system, output.path, *paths, "an input file"));
  TESSERA_RETURN_IF_ERROR(CheckIsNoModelFile(rank.file_system, output.path));
  TESSERA_ASSIGN_OR_RETURN(const engine::SavedModel saved, OpenSavedModel(rank.file_system, scoring.model));
  TESSERA_RETURN_IF_ERROR(CheckIsNotOfModel(rank.file_system, output.path, saved));
  return CreateOutput(rank.file_system, output.path);
}

}  // namespace

StatusOr<Plan> PlanJob(const Job& job, const RunOptions& options) {
  return ResultOf<Plan>("plan", job, RankUse::kOne, options,
                        [](const Rank& rank, const pb::Job& fields) -> absl::StatusOr<Plan> {
                          TESSERA_ASSIGN_OR_RETURN(const engine::PlanReport plan, PlanTraining(rank, fields));
                          return PublicPlan(plan);
                        });
}

StatusOr<Job> CompleteJob(const Job& job, const RunOptions& options) {
  return ResultOf<Job>("init", job, RankUse::kOne, options,
                       [](const Rank& rank, const pb::Job& fields) -> absl::StatusOr<Job> {
                         TESSERA_ASSIGN_OR_RETURN(pb::Job whole, engine::CompleteJob(rank, fields));
                         return Internals::JobOf(std::move(whole));
                       });
}

StatusOr<Summary> Train(const Job& job, const RunOptions& options, Start start) {
  const auto train = [&](const Rank& rank, const pb::Job& fields) -> absl::StatusOr<Summary> {
    TESSERA_ASSIGN_OR_RETURN(const engine::Summary summary,
                             engine::Train(rank, fields, start == Start::kRestart));
    return Summary{summary.status == engine::Summary::Status::kFinished,
                   summary.steps,
                   summary.train_rows,
                   summary.bad_rows,
                   summary.eval ? std::optional(PublicMetrics(*summary.eval)) : std::nullopt,
                   DescribeSummary(summary, fields.job_dir()),
                   ToJson(summary)};
  };
  return ResultOf<Summary>("train", job, RankUse::kAll, options, train);
}

StatusOr<Metrics> Evaluate(const Scoring& scoring, const RunOptions& options) {
  const auto evaluate = [&](const Rank& rank, const pb::Job& settings) -> absl::StatusOr<Metrics> {
    TESSERA_ASSIGN_OR_RETURN(const engine::Metrics metrics,
                             engine::Evaluate(rank, {scoring.model, scoring.files, settings}));
    return PublicMetrics(metrics);
  };
  return ResultOf<Metrics>("eval", scoring.settings, RankUse::kAll, options, evaluate);
}

Status Predict(const Scoring& scoring, const PredictionOutput& output, const RunOptions& options) {
  const auto predict = [&](const Rank& rank, const pb::Job& settings) {
    TESSERA_ASSIGN_OR_RETURN(const auto file, OpenOutput(rank, scoring, output));
    TESSERA_RETURN_IF_ERROR(engine::Predict(rank, {scoring.model, scoring.files, settings},
                                            output.kept_columns, {*file, output.path, output.keeps_exact}));
    return file->Commit();
  };
  return engine::Guarded([&] {
    return RunJob("predict", Internals::FieldsOf(scoring.settings), RankUse::kAll, options, predict);
  });
}

}  // namespace tessera
