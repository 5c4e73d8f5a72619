#include "tessera/c_api.h"

#include <atomic>
#include <nlohmann/json.hpp>

#include "engine/api/internals.h"
#include "engine/base/text.h"
#include "engine/config/remarks.h"
#include "engine/spec/job_flags.h"
#include "engine/spec/settings.h"
#include "tessera/tessera.h"

struct TesseraError {
  tessera::Status status;
};
struct TesseraResult {
  std::string json;
  std::string text;
};
struct TesseraJob {
  tessera::Job job;
  std::map<std::string, tessera::Frame> frames;
};
struct TesseraFrame {
  tessera::Frame frame;
};
struct TesseraTrainer {
  tessera::Trainer trainer;
};
struct TesseraModel {
  tessera::Model model;
};

namespace tessera::engine {
namespace {

static_assert(TESSERA_CANCELLED == static_cast<int>(Status::Code::kCancelled));
static_assert(TESSERA_PERMISSION_DENIED == static_cast<int>(Status::Reason::kPermissionDenied));

// For when not even an error can be allocated. Its text needs no memory.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
TesseraError out_of_memory{{Status::Code::kDoesNotFit, "out of memory"}};

// Lets no exception out.
TesseraError* ErrorOfCall(absl::FunctionRef<absl::Status()> body) try {
  const Status status = Guarded(body);
  if (status.ok()) return nullptr;
  return new TesseraError{{status.code(), WithKeywords(status.message()), status.reason()}};
} catch (const std::bad_alloc&) {
  return &out_of_memory;
}

// Wraps what `make` returns.
template <typename Handle, typename Make>
TesseraError* MakeHandle(Handle** handle, const Make& make) {
  return ErrorOfCall([&] {
    TESSERA_ASSIGN_OR_RETURN(auto made, FromPublic(make()));
    if constexpr (std::is_same_v<Handle, TesseraResult>) {
      *handle = new Handle{made.json, WithKeywords(made.text)};
    } else {
      *handle = new Handle{std::move(made)};
    }
    return absl::OkStatus();
  });
}

TesseraResult* ResultOfJson(const nlohmann::json& json) {
  return new TesseraResult{json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)};
}

RunOptions OptionsOf(const TesseraJob& job, const TesseraCallbacks* callbacks) {
  const TesseraCallbacks own = callbacks != nullptr ? *callbacks : TesseraCallbacks{};
  RunOptions options{.reword = WithKeywords, .frames = job.frames};
  if (own.on_progress != nullptr) {
    options.on_progress = [own](const Progress& now) {
      const TesseraProgress progress{
          now.step, now.rows, now.fraction, now.seconds, now.rows_per_second, now.seconds_left, now.loss};
      own.on_progress(own.context, &progress);
    };
  }
  for (const int is_warning : {0, 1}) {
    (is_warning != 0 ? options.on_warning : options.on_note) = [own, is_warning](const Notice& notice) {
      if (own.on_notice != nullptr)
        own.on_notice(own.context, is_warning, notice.code.c_str(), WithKeywords(notice).c_str());
    };
  }
  return options;
}

// A callback may wait for an interpreter's lock, so the steps only read a flag.
template <typename Body>
TesseraError* RunWatched(const TesseraJob& job, const TesseraCallbacks* callbacks, TesseraResult** result,
                         const Body& body) {
  return MakeHandle(result, [&] {
    std::atomic<bool> stops = false;
    const auto ask = [&] {
      if (callbacks != nullptr && callbacks->should_stop != nullptr &&
          callbacks->should_stop(callbacks->context) != 0)
        stops = true;
    };
    ask();
    const Watchdog watchdog(ask);
    RunOptions options = OptionsOf(job, callbacks);
    options.should_stop = [&] { return stops.load(); };
    return body(options);
  });
}

absl::StatusOr<FlagValues> FlagValuesOf(std::span<const TesseraSetting> settings) {
  std::vector<std::string> keywords;
  for (const JobFlag& flag : JobFlags()) keywords.push_back(KeywordOf(flag.name));
  FlagValues values{.are_keywords = true};
  for (const auto [keyword, value] : settings) {
    const size_t place = std::ranges::find(keywords, keyword) - keywords.begin();
    if (place == keywords.size())
      return BadJob("there is no keyword %s%s", Quote(keyword), SuggestNearest(keyword, keywords));
    const JobFlag& flag = JobFlags()[place];
    if (flag.arity == Arity::kNone && *value != '\0')
      return BadJob("%s takes no value, but is given %s", keyword, Quote(value));
    if (flag.arity == Arity::kOne && values.Last(flag.name, value) != value)
      return BadJob("%s takes one value, but is given %s and %s; keep one", keyword,
                    Quote(values.Last(flag.name)), Quote(value));
    values.given[flag.name].emplace_back(value);
  }
  return values;
}

}  // namespace
}  // namespace tessera::engine

using namespace tessera;          // NOLINT(google-build-using-namespace): C has no namespaces.
using namespace tessera::engine;  // NOLINT(google-build-using-namespace)

const char* TesseraVersion() { return TESSERA_VERSION; }

int TesseraErrorCode(const TesseraError* error) { return static_cast<int>(error->status.code()); }
int TesseraErrorReason(const TesseraError* error) { return static_cast<int>(error->status.reason()); }
const char* TesseraErrorMessage(const TesseraError* error) { return error->status.message().c_str(); }
void TesseraFreeError(TesseraError* error) {
  if (error != &out_of_memory) delete error;
}

const char* TesseraResultJson(const TesseraResult* result) { return result->json.c_str(); }
const char* TesseraResultText(const TesseraResult* result) { return result->text.c_str(); }
void TesseraFreeResult(TesseraResult* result) { delete result; }

TesseraError* TesseraListKeywords(TesseraResult** keywords) {
  return ErrorOfCall([&] {
    nlohmann::json all;
    for (const JobFlag& flag : JobFlags()) {
      const char* const takes = flag.arity == Arity::kNone  ? "nothing"
                                : flag.arity == Arity::kOne ? "one"
                                                            : "many";
      all.push_back(
          {{"name", KeywordOf(flag.name)}, {"value", flag.value}, {"help", flag.help}, {"takes", takes}});
    }
    *keywords = ResultOfJson(all);
    return absl::OkStatus();
  });
}

TesseraError* TesseraParseJob(const char* text, TesseraJob** job) {
  return MakeHandle(job, [&] { return Job::Parse(text); });
}

TesseraError* TesseraLoadJob(const char* path, TesseraJob** job) {
  return MakeHandle(job, [&] { return Job::Load(path); });
}

TesseraError* TesseraSetJob(TesseraJob* job, const TesseraSetting* settings, size_t count) {
  return ErrorOfCall([&] {
    TESSERA_ASSIGN_OR_RETURN(const FlagValues values, FlagValuesOf({settings, count}));
    TESSERA_ASSIGN_OR_RETURN(pb::Job fields, ApplyFlags(values, Internals::FieldsOf(job->job)));
    job->job = Internals::JobOf(std::move(fields));
    return absl::OkStatus();
  });
}

void TesseraFreeJob(TesseraJob* job) { delete job; }

TesseraError* TesseraHoldFrame(ArrowArrayStream* stream, TesseraFrame** frame) {
  return MakeHandle(frame, [&] { return Frame::Hold(stream); });
}

TesseraError* TesseraSpoolFrame(ArrowArrayStream* stream, const TesseraJob* job, TesseraFrame** frame) {
  return MakeHandle(frame, [&] { return Frame::Spool(stream, job->job); });
}

int64_t TesseraFrameRows(const TesseraFrame* frame) { return frame->frame.rows(); }

TesseraError* TesseraNameFrame(TesseraJob* job, const char* name, const TesseraFrame* frame) {
  return ErrorOfCall([&] {
    job->frames.insert_or_assign(name, frame->frame);
    return absl::OkStatus();
  });
}

void TesseraFreeFrame(TesseraFrame* frame) { delete frame; }

TesseraError* TesseraPlan(const TesseraJob* job, const TesseraCallbacks* callbacks, TesseraResult** plan) {
  return RunWatched(*job, callbacks, plan,
                    [&](const RunOptions& options) { return PlanJob(job->job, options); });
}

TesseraError* TesseraTrain(const TesseraJob* job, int restarts, const TesseraCallbacks* callbacks,
                           TesseraResult** summary) {
  return RunWatched(*job, callbacks, summary, [&](const RunOptions& options) {
    return tessera::Train(job->job, options, restarts != 0 ? Start::kRestart : Start::kResume);
  });
}

TesseraError* TesseraEval(const char* model, const TesseraJob* job, const TesseraCallbacks* callbacks,
                          TesseraResult** metrics) {
  return RunWatched(*job, callbacks, metrics, [&](const RunOptions& options) {
    pb::Job settings = Internals::FieldsOf(job->job);
    const std::vector<std::string> files = ToVector(settings.input().eval_files());
    settings.mutable_input()->clear_eval_files();
    return tessera::Evaluate({model, files, Internals::JobOf(std::move(settings))}, options);
  });
}

TesseraError* TesseraCreateTrainer(const TesseraJob* job, const TesseraFrame* sample,
                                   const TesseraCallbacks* callbacks, TesseraTrainer** trainer) {
  return MakeHandle(trainer,
                    [&] { return Trainer::Create(job->job, sample->frame, OptionsOf(*job, callbacks)); });
}

TesseraError* TesseraLearn(TesseraTrainer* trainer, const TesseraFrame* frame, TesseraResult** learned) {
  return ErrorOfCall([&] {
    TESSERA_ASSIGN_OR_RETURN(const Learned own, FromPublic(trainer->trainer.Learn(frame->frame)));
    nlohmann::json skipped = nlohmann::json::array();
    for (const BadExample& bad : own.skipped)
      skipped.push_back({{"row", bad.index}, {"error", WithKeywords(bad.status.message())}});
    *learned = ResultOfJson({{"rows", own.rows}, {"loss", own.loss}, {"skipped", skipped}});
    return absl::OkStatus();
  });
}

TesseraError* TesseraSaveTrainer(TesseraTrainer* trainer) {
  return ErrorOfCall([&] { return FromPublic(trainer->trainer.Save()); });
}

void TesseraFreeTrainer(TesseraTrainer* trainer) { delete trainer; }

TesseraError* TesseraOpenModel(const char* path, const char* memory_limit, TesseraModel** model) {
  return MakeHandle(model, [&]() -> StatusOr<Model> {
    const std::optional<uint64_t> bytes = memory_limit == nullptr ? 0 : ParseBytes(memory_limit);
    if (!bytes)
      return ToPublic(BadJob("the memory limit %s is not a size, such as 2GiB", Quote(memory_limit)));
    StatusOr<Model> opened = Model::Open(path, {.memory_limit = *bytes});
    if (const Status loaded = opened.ok() ? opened->WaitUntilLoaded() : Status(); !loaded.ok()) return loaded;
    return opened;
  });
}

TesseraError* TesseraReloadModel(TesseraModel* model, const char* path) {
  return ErrorOfCall([&] { return FromPublic(model->model.Reload(path)); });
}

TesseraError* TesseraDescribeModel(const TesseraModel* model, TesseraResult** description) {
  return ErrorOfCall([&] {
    const ModelInfo info = model->model.Info();
    *description = ResultOfJson({{"columns", info.columns},
                                 {"label", info.label},
                                 {"step", info.step},
                                 {"predicts_probability", info.predicts_probability},
                                 {"labels", info.labels},
                                 {"classes", model->model.Classes()}});
    return absl::OkStatus();
  });
}

TesseraError* TesseraScore(const TesseraModel* model, const TesseraFrame* frame, double* values,
                           float* probabilities, int64_t* bad_row) {
  if (bad_row != nullptr) *bad_row = -1;
  return ErrorOfCall([&] {
    std::vector<Prediction> predictions(frame->frame.rows());
    const size_t floats = probabilities == nullptr ? 0 : predictions.size() * model->model.Classes().size();
    const Status status = model->model.Score(frame->frame, predictions, {probabilities, floats});
    std::ranges::transform(predictions, values, &Prediction::value);
    const auto bad =
        std::ranges::find_if(predictions, [](const Prediction& each) { return !each.status.ok(); });
    if (!status.ok() || bad == predictions.end()) return FromPublic(status);
    if (bad_row != nullptr) *bad_row = bad - predictions.begin();
    return FromPublic(bad->status);
  });
}

void TesseraFreeModel(TesseraModel* model) { delete model; }
