#include "tessera/model.h"

#include <algorithm>

#include "engine/api/internals.h"
#include "engine/export/export_model.h"
#include "engine/io/store_file_system.h"
#include "engine/serve/model_server.h"
#include "engine/spec/public_status.h"

namespace tessera {
namespace {

template <typename Rows>
Status ScoreRows(engine::ModelServer& server, const Rows& rows, std::span<Prediction> predictions,
                 std::span<float> probabilities) {
  Status status = engine::Guarded([&] { return server.Score(rows, predictions, probabilities); });
  if (status.ok()) return status;
  std::fill(predictions.begin(), predictions.end(), Prediction{status});
  std::fill(probabilities.begin(), probabilities.end(), std::numeric_limits<float>::quiet_NaN());
  return status;
}

}  // namespace

struct Model::State {
  std::unique_ptr<engine::ModelServer> server;
};

Model::Model(std::unique_ptr<State> state) : state_(std::move(state)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

StatusOr<Model> Model::Open(const std::string& path, const ModelOptions& options) {
  return engine::Guarded([&]() -> absl::StatusOr<Model> {
    auto state = std::make_unique<State>();
    TESSERA_ASSIGN_OR_RETURN(state->server,
                             engine::ModelServer::Open(engine::OpenFileSystem(), path, options));
    return Model(std::move(state));
  });
}

Status Model::WaitUntilLoaded() const {
  return engine::Guarded([&] { return state_->server->WaitUntilLoaded(); });
}

Status Model::Reload(const std::string& path) {
  return engine::Guarded([&] { return state_->server->Reload(path); });
}

Status Model::Score(const Examples& examples, std::span<Prediction> predictions) const {
  return Score(examples, predictions, {});
}

Status Model::Score(const Examples& examples, std::span<Prediction> predictions,
                    std::span<float> probabilities) const {
  return ScoreRows(*state_->server, examples, predictions, probabilities);
}

Status Model::Score(const Frame& frame, std::span<Prediction> predictions,
                    std::span<float> probabilities) const {
  return ScoreRows(*state_->server, *Internals::DataOf(frame), predictions, probabilities);
}

const std::vector<std::string>& Model::Classes() const { return state_->server->classes(); }

StatusOr<std::vector<float>> Model::Embedding(std::string_view column, const Value& value) const {
  return engine::Guarded([&] { return state_->server->Embedding(column, value); });
}

ModelInfo Model::Info() const { return state_->server->Info(); }

std::vector<ColumnCounts> Model::Counts() const { return state_->server->Counts(); }

Status Export(const std::string& path, const std::string& directory, ExportPrecision precision) {
  using engine::RowPrecision;
  const RowPrecision rows = precision == ExportPrecision::kFp16   ? RowPrecision::kFp16
                            : precision == ExportPrecision::kInt8 ? RowPrecision::kInt8
                                                                  : RowPrecision::kFp32;
  return engine::Guarded([&] { return ExportModel(*engine::OpenFileSystem(), path, directory, rows); });
}

}  // namespace tessera
