#include "engine/serve/model_server.h"

#include <sched.h>
#include <algorithm>
#include <future>
#include <map>

#include "engine/base/text.h"
#include "engine/checkpoint/model_reader.h"
#include "engine/features/feature_type.h"
#include "engine/io/store_file_system.h"
#include "engine/memory/host.h"
#include "engine/serve/scoring_lane.h"

namespace tessera::engine {
namespace {

constexpr int kMostConcurrency = 4096;
constexpr uint64_t kLoadingBytes = 2 << 20;  // The loading thread's buffers and stack.

ModelInfo ContractOf(const FeatureSchema& features) {
  ModelInfo info{ColumnNamesOf(features),
                 {},
                 features.multi_separator,
                 features.label.is_class && features.label.outputs() == 1};
  for (const auto& column : features.InputColumns()) info.column_types.push_back(column->type->public_type);
  return info;
}

// Empty if `next` takes all requests that `first` did, and means the same by its answers.
std::string DescribeBreach(const ModelInfo& first, const ModelInfo& next) {
  std::map<std::string, ColumnType> types;
  for (size_t i = 0; i < first.columns.size(); ++i) types[first.columns[i]] = first.column_types[i];
  for (size_t i = 0; i < next.columns.size(); ++i) {
    const auto known = types.find(next.columns[i]);
    if (known == types.end()) return "needs the new column " + Quote(next.columns[i]);
    // Any one value may become a category.
    const bool is_single = known->second != ColumnType::kBag && known->second != ColumnType::kWeightedBag;
    if (next.column_types[i] != known->second &&
        !(is_single && next.column_types[i] == ColumnType::kCategory)) {
      return "has another type for the column " + Quote(next.columns[i]);
    }
    if (known->second == ColumnType::kBag && next.multi_separator != first.multi_separator)
      return "has another multi_separator";
  }
  return next.predicts_probability == first.predicts_probability ? "" : "has another loss";
}

}  // namespace

// One model, and the thread that loads it.
class ModelServer::Version {
 public:
  Version(std::unique_ptr<const OpenedModel> opened, const RowFormat& row_format, uint64_t fixed_bytes,
          uint64_t limit)
      : model(std::move(opened)),
        format(row_format),
        tables(model->tables, limit - fixed_bytes),
        planned_bytes(fixed_bytes + tables.planned_bytes()),
        loaded_(std::async(std::launch::async, [this] { return Load(); })) {}
  ~Version() {
    stop_ = true;
    loaded_.wait();
  }

  absl::Status WaitUntilLoaded() const { return loaded_.get(); }
  // Does not wait.
  absl::Status KnownDamage() const { return has_failed_ ? WaitUntilLoaded() : absl::OkStatus(); }

  const std::unique_ptr<const OpenedModel> model;
  const RowFormat format;
  ServedTables tables;
  const uint64_t planned_bytes;

 private:
  absl::Status Load() {
    absl::Status status;
    try {
      status = tables.Load(stop_);
    } catch (const std::exception& error) {
      status = FailureOf(error);
    }
    has_failed_ = !status.ok();
    return status;
  }

  std::atomic<bool> stop_ = false;
  std::atomic<bool> has_failed_ = false;
  const std::shared_future<absl::Status> loaded_;
};

struct alignas(128) ModelServer::Slot {
  void Clear() {
    lane.reset();
    version.reset();
  }

  std::mutex mutex;
  std::shared_ptr<Version> version;
  std::unique_ptr<ScoringLane> lane;
  std::vector<ColumnCounts> counts;  // Of all its lanes so far, in the order of the contract.
};

ModelServer::ModelServer(std::unique_ptr<FileSystem> file_system, ModelOptions options)
    : file_system_(std::move(file_system)), options_(options), slots_(options.concurrency) {}

ModelServer::~ModelServer() = default;

absl::StatusOr<std::unique_ptr<ModelServer>> ModelServer::Open(std::unique_ptr<FileSystem> file_system,
                                                               const std::string& path,
                                                               ModelOptions options) {
  if (options.concurrency < 0 || options.concurrency > kMostConcurrency) {
    return BadJob("the concurrency is %d, and must be from 0 to %d", options.concurrency, kMostConcurrency);
  }
  if (options.concurrency == 0) options.concurrency = 2 * AvailableCores();
  if (options.memory_limit == 0) {
    const uint64_t available = AvailableHostBytes();
    options.memory_limit = (available - std::min(available, ResidentBytes())) / 2;
  }
  std::unique_ptr<ModelServer> server(new ModelServer(std::move(file_system), options));
  TESSERA_ASSIGN_OR_RETURN(server->current_, server->OpenVersion(path));
  server->newest_ = server->current_.get();
  server->contract_ = ContractOf(server->current_->model->spec.features);
  server->classes_ = server->current_->model->spec.features.label.classes;
  return server;
}

absl::StatusOr<std::shared_ptr<ModelServer::Version>> ModelServer::OpenVersion(
    const std::string& path) const {
  std::shared_ptr<Version> version;
  TESSERA_RETURN_IF_ERROR(ReadModel(*file_system_, path, [&](const SavedModel& saved) {
    TESSERA_ASSIGN_OR_RETURN(version, LoadVersion(saved));
    return absl::OkStatus();
  }));
  return version;
}

absl::StatusOr<std::shared_ptr<ModelServer::Version>> ModelServer::LoadVersion(
    const SavedModel& saved) const {
  const uint64_t limit = options_.memory_limit;
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<const OpenedModel> model,
                           OpenedModel::Open(*file_system_, saved, limit));
  const RowFormat format = RowFormatOf(model->spec.features);
  const uint64_t lane_bytes = ScoringLane(*model, format).planned_bytes();
  if (lane_bytes / sizeof(float) >= kNoSlot) {
    return DoesNotFit("%s: one example's rows could take %s; train it with a lower input.max_ids_per_row",
                      model->saved.path, FormatBytes(lane_bytes));
  }
  const uint64_t fixed_bytes = model->HeldBytes() + kLoadingBytes + slots_.size() * lane_bytes +
                               StoreFootprint(*file_system_, "", 1, 1);
  if (fixed_bytes > limit) {
    return DoesNotFit(
        "%s needs %s even with its tables on disk, and the limit is %s. Raise the limit, or lower the "
        "concurrency of %d, which takes %s each",
        model->saved.path, FormatBytes(fixed_bytes), FormatBytes(limit), slots_.size(),
        FormatBytes(lane_bytes));
  }
  auto version = std::make_shared<Version>(std::move(model), format, fixed_bytes, limit);
  if (!IsUrl(saved.path)) return version;
  // Unlike a file that is open, an object can be replaced under its reader. So no request may read from one.
  if (version->tables.tables_on_disk() > 0) {
    return DoesNotFit(
        "%s is in an object store, so its tables must fit the limit of %s; raise that, or copy it to a disk",
        saved.directory, FormatBytes(limit));
  }
  TESSERA_RETURN_IF_ERROR(version->WaitUntilLoaded());
  return version;
}

std::shared_ptr<ModelServer::Version> ModelServer::Current() const {
  const std::lock_guard lock(current_mutex_);
  return current_;
}

absl::Status ModelServer::WaitUntilLoaded() const { return Current()->WaitUntilLoaded(); }

absl::Status ModelServer::Reload(const std::string& path) {
  const std::lock_guard one_at_a_time(reload_mutex_);
  const std::shared_ptr<Version> old = Current();  // So that no scoring call has to free it.
  TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<Version> next, OpenVersion(path));
  const FeatureSchema& features = next->model->spec.features;
  if (const std::string breach = features.label.classes == classes_
                                     ? DescribeBreach(contract_, ContractOf(features))
                                     : "has other classes";
      !breach.empty()) {
    return BadJob("%s %s, which callers of the model in use do not expect. Open it as a new model",
                  next->model->saved.path, breach);
  }
  TESSERA_RETURN_IF_ERROR(next->WaitUntilLoaded());
  {
    const std::lock_guard lock(current_mutex_);
    current_ = next;
    newest_ = next.get();
  }
  for (Slot& slot : slots_) {
    const std::lock_guard lock(slot.mutex);
    if (slot.version != next) slot.Clear();
  }
  return absl::OkStatus();
}

// The slot of this core, whose buffers are in its cache, unless a thread that lost the core still has that.
ModelServer::Slot& ModelServer::LockSlot(std::unique_lock<std::mutex>& lock) {
  const size_t preferred = 2 * static_cast<size_t>(std::max(0, sched_getcpu()));
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[(preferred + i) % slots_.size()];
    lock = std::unique_lock(slot.mutex, std::try_to_lock);
    if (lock.owns_lock()) return slot;
  }
  Slot& slot = slots_[preferred % slots_.size()];
  lock = std::unique_lock(slot.mutex);
  return slot;
}

absl::Status ModelServer::MakeReady(Slot& slot) const {
  if (slot.version.get() != newest_) {
    slot.Clear();
    std::shared_ptr<Version> version = Current();
    auto lane = std::make_unique<ScoringLane>(*version->model, version->format);
    TESSERA_RETURN_IF_ERROR(lane->Start());
    if (options_.counts_values) {
      slot.counts.resize(contract_.columns.size());
      lane->CountInto(contract_.columns, slot.counts);
    }
    slot.version = std::move(version);
    slot.lane = std::move(lane);
  }
  return slot.version->KnownDamage();
}

absl::Status ModelServer::Score(const Examples& examples, std::span<Prediction> predictions,
                                std::span<float> probabilities) {
  std::unique_lock<std::mutex> lock;
  Slot& slot = LockSlot(lock);
  TESSERA_RETURN_IF_ERROR(MakeReady(slot));
  return slot.lane->Score(slot.version->tables, examples, predictions, probabilities);
}

absl::Status ModelServer::Score(const FrameData& frame, std::span<Prediction> predictions,
                                std::span<float> probabilities) {
  std::unique_lock<std::mutex> lock;
  Slot& slot = LockSlot(lock);
  TESSERA_RETURN_IF_ERROR(MakeReady(slot));
  return slot.lane->Score(slot.version->tables, frame, predictions, probabilities);
}

absl::StatusOr<std::vector<float>> ModelServer::Embedding(std::string_view column, const Value& value) {
  std::unique_lock<std::mutex> lock;
  Slot& slot = LockSlot(lock);
  TESSERA_RETURN_IF_ERROR(MakeReady(slot));
  return slot.lane->Embedding(slot.version->tables, column, value);
}

ModelInfo ModelServer::Info() const {
  const std::shared_ptr<Version> version = Current();
  ModelInfo info = contract_;
  info.step = version->model->saved.manifest.step();
  info.is_finished = !version->model->saved.manifest.is_unfinished();
  info.memory_bytes = version->planned_bytes;
  info.tables_on_disk = version->tables.tables_on_disk();
  const pb::Label& label = version->model->saved.manifest.job().label();
  info.label = label.column();
  info.labels.assign(label.classes().begin(), label.classes().end());
  if (!label.negative().empty() && !label.positive().empty())
    info.labels = {label.negative(0), label.positive(0)};
  return info;
}

std::vector<ColumnCounts> ModelServer::Counts() {
  std::vector<ColumnCounts> totals(contract_.columns.size());
  for (Slot& slot : slots_) {
    const std::lock_guard lock(slot.mutex);
    for (size_t i = 0; i < slot.counts.size(); ++i) {
      totals[i].examples += slot.counts[i].examples;
      totals[i].missing += slot.counts[i].missing;
      totals[i].unknown += slot.counts[i].unknown;
    }
  }
  return totals;
}

}  // namespace tessera::engine
