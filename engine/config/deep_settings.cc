#include "engine/config/deep_settings.h"

#include "engine/base/text.h"
#include "engine/embedding/tables/input_layout.h"

namespace tessera::engine {
namespace {

absl::Status CheckPairs(const ModelSpec& spec, int64_t embeddings) {
  const bool is_dlrm = spec.architecture.type() == pb::Model::DLRM;
  const char* name = is_dlrm ? "DLRM" : "DeepFM";
  const TableSpec* first = nullptr;
  for (const TableSpec& table : spec.features.tables) {
    if (table.dim == spec.class_columns()) continue;
    if (first == nullptr) first = &table;
    if (table.dim == first->dim) continue;
    return BadJob(
        "%s multiplies embeddings with each other, so they need one width, but %s has %d and %s has %d; give "
        "them the same embedding_dim",
        name, Quote(first->name), first->dim - spec.class_columns(), Quote(table.name),
        table.dim - spec.class_columns());
  }
  const int64_t vectors = embeddings + (is_dlrm && embeddings > 0 && spec.features.numbers > 0 ? 1 : 0);
  if (vectors < 2) {
    return BadJob(
        "%s multiplies pairs of embeddings, and these columns give %d; use `model.type=wide-deep`, or "
        "`features.numeric_bins` to give numbers embeddings",
        name, vectors);
  }
  constexpr int kMostVectors = 4096;
  if (is_dlrm && vectors > kMostVectors) {
    return BadJob(
        "DLRM would multiply every pair of %d embeddings, and the limit is %d; use `model.type=deepfm`",
        vectors, kMostVectors);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckDeepInput(const ModelSpec& spec) {
  int64_t inputs = spec.features.numbers;
  for (const TableSpec& table : spec.features.tables) {
    inputs += int64_t{table.dim} * table.sparse_features;
    if (table.dim > kMaxEmbeddingDim) {
      return BadJob(
          "with a weight for each class, a row of %s would have %d, and the limit is %d; lower its "
          "embedding_dim",
          Quote(table.name), table.dim, kMaxEmbeddingDim);
    }
  }
  if (inputs > (1 << 24))
    return BadJob("the first layer would have %d inputs, and the limit is 2^24", inputs);
  int64_t embeddings = 0;
  for (const InputLayout::Field& field : InputLayout(spec.features).fields)
    embeddings += field.dim > spec.class_columns() ? 1 : 0;
  if (spec.deep && embeddings + spec.features.numbers == 0) {
    return BadJob("the deep part has no input, since every embedding_dim is 0; use `model.type=wide`");
  }
  const pb::Model::Type type = spec.architecture.type();
  return type == pb::Model::DEEPFM || type == pb::Model::DLRM ? CheckPairs(spec, embeddings)
                                                              : absl::OkStatus();
}

}  // namespace tessera::engine
