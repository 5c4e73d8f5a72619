#include "tessera/trainer.h"

#include <algorithm>

#include "engine/api/internals.h"
#include "engine/config/engine_settings.h"
#include "engine/data/frame_reader.h"
#include "engine/train/rank_threads.h"

namespace tessera {

using engine::OnlineRank;
using engine::RankThreads;

namespace {

// They last as long as `reader`.
absl::StatusOr<engine::ExampleRows> ReadWhole(const Frame& frame, const pb::Job& job,
                                              engine::FrameReader& reader) {
  TESSERA_RETURN_IF_ERROR(
      reader.Open(*Internals::DataOf(frame), {}, engine::BlockSizesOf(job.input()).max_row_bytes));
  TESSERA_ASSIGN_OR_RETURN(const engine::Cells cells, reader.Read(SIZE_MAX));
  return engine::ExampleRows(reader.layout(), cells);
}

}  // namespace

struct Trainer::State {
  State(const Job& job, const RunOptions& options)
      : given(job), threads([job, options](RankThreads::Body body) {
          return engine::FromPublic(engine::Guarded([&] {
            return RunJob("online training", Internals::FieldsOf(job), engine::RankUse::kAll, options, body);
          }));
        }) {}

  // A failure of `task` ends the ranks. One of `attempt` only keeps the task from running.
  absl::Status Run(RankThreads::Kind kind, absl::FunctionRef<absl::Status(OnlineRank&)> attempt,
                   absl::FunctionRef<absl::Status(OnlineRank&)> task) {
    absl::Status refusal;
    TESSERA_RETURN_IF_ERROR(threads.Run(kind, [&](OnlineRank& rank, int local_rank) {
      const absl::Status status = attempt(rank);
      if (local_rank == 0) {
        refusal = status;
        first = &rank;
      }
      return status.ok() ? task(rank) : absl::OkStatus();
    }));
    steps = first->summary.steps;
    rows = first->summary.train_rows;
    skipped = first->summary.bad_rows;
    return refusal;
  }
  static absl::Status Nothing(OnlineRank& /*rank*/) { return absl::OkStatus(); }

  static absl::StatusOr<Trainer> Create(const Job& job, const engine::ExampleRows& sample,
                                        const RunOptions& options, Start start) {
    auto state = std::make_unique<State>(job, options);
    const auto begin = [&](OnlineRank& rank) { return rank.Create(sample, start == Start::kRestart); };
    TESSERA_RETURN_IF_ERROR(state->Run(RankThreads::Kind::kStart, State::Nothing, begin));
    state->plan = PublicPlan(state->first->summary.plan);
    return Trainer(std::move(state));
  }

  absl::StatusOr<Learned> Learn(const engine::ExampleRows& examples) {
    std::mutex mutex;
    Learned all;
    const auto check = [&](OnlineRank& rank) { return rank.Bind(examples, engine::Use::kTraining); };
    TESSERA_RETURN_IF_ERROR(Run(RankThreads::Kind::kLearn, check, [&](OnlineRank& rank) {
      TESSERA_ASSIGN_OR_RETURN(Learned own, rank.Learn());
      const std::lock_guard lock(mutex);
      own.skipped.insert(own.skipped.end(), all.skipped.begin(), all.skipped.end());
      all = std::move(own);
      return absl::OkStatus();
    }));
    std::ranges::sort(all.skipped, {}, &BadExample::index);
    return all;
  }

  const Job given;
  RankThreads threads;
  OnlineRank* first = nullptr;  // Of this process. It lives until a failure, and rests between tasks.
  Plan plan;
  int64_t steps = 0;
  int64_t rows = 0;
  int64_t skipped = 0;
};

Trainer::Trainer(std::unique_ptr<State> state) : state_(std::move(state)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

StatusOr<Trainer> Trainer::Create(const Job& job, const Examples& sample, const RunOptions& options,
                                  Start start) {
  return engine::Guarded([&] { return State::Create(job, sample, options, start); });
}

StatusOr<Trainer> Trainer::Create(const Job& job, const Frame& sample, const RunOptions& options,
                                  Start start) {
  return engine::Guarded([&]() -> absl::StatusOr<Trainer> {
    engine::FrameReader reader;
    TESSERA_ASSIGN_OR_RETURN(const engine::ExampleRows rows,
                             ReadWhole(sample, Internals::FieldsOf(job), reader));
    return State::Create(job, rows, options, start);
  });
}

StatusOr<Learned> Trainer::Learn(const Examples& examples) {
  return engine::Guarded([&] { return state_->Learn(examples); });
}

StatusOr<Learned> Trainer::Learn(const Frame& frame) {
  return engine::Guarded([&]() -> absl::StatusOr<Learned> {
    engine::FrameReader reader;
    TESSERA_ASSIGN_OR_RETURN(const engine::ExampleRows rows,
                             ReadWhole(frame, Internals::FieldsOf(state_->given), reader));
    return state_->Learn(rows);
  });
}

StatusOr<Metrics> Trainer::Evaluate(const Examples& examples) {
  return engine::Guarded([&]() -> absl::StatusOr<Metrics> {
    const auto check = [&](OnlineRank& rank) { return rank.Bind(examples, engine::Use::kScoring); };
    const auto evaluate = [](OnlineRank& rank) { return rank.Evaluate(); };
    TESSERA_RETURN_IF_ERROR(state_->Run(RankThreads::Kind::kEvaluate, check, evaluate));
    return PublicMetrics(*state_->first->summary.eval);
  });
}

Status Trainer::Save() {
  const auto save = [](OnlineRank& rank) { return rank.Save(); };
  return engine::Guarded([&] { return state_->Run(RankThreads::Kind::kSave, save, State::Nothing); });
}

int64_t Trainer::steps() const { return state_->steps; }
int64_t Trainer::rows() const { return state_->rows; }
int64_t Trainer::skipped() const { return state_->skipped; }
const Plan& Trainer::plan() const { return state_->plan; }

}  // namespace tessera
