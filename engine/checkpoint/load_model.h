#pragma once

#include <vector>

#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/row_transfer.h"
#include "engine/checkpoint/saved_parts.h"
#include "engine/comm/rank.h"
#include "engine/model/model.h"

namespace tessera::engine {

// Reads every section, the ranks in turn, and tells all of them of the first damage, if any.
absl::StatusOr<std::optional<std::string>> FindDamage(const Rank& rank, const SavedModel& saved);

// A saved model, to be loaded on any number of ranks, however many saved it.
class ModelLoader {
 public:
  // Checks the manifest against `spec`, that of the saved job. The references must outlive the loader.
  static absl::StatusOr<ModelLoader> Open(const Rank& rank, const SavedModel& saved, const ModelSpec& spec);

  // For scoring: counts the rows that each rank would get of a split table. Every rank calls it, and
  // gets the same failure.
  absl::Status CountRows();
  // A row that has changed since the last full save counts each time.
  uint64_t RowsIn(size_t table, KeyShare share) const;

  // `model` has the saved shape, is started, has no rows yet, and has room for them. A model for training
  // takes the optimizer state too, if its optimizers are of the same types, and needs FindDamage to have
  // found none.
  absl::Status Load(Backend& backend, Model& model, const RowTransfer& transfer) const;

 private:
  struct SavedTable : SavedParts::Table {
    std::vector<uint64_t> counts;  // By key modulo the ranks.
  };

  ModelLoader(const Rank& rank, const SavedModel& saved, const ModelSpec& spec)
      : rank_(&rank),
        saved_(&saved),
        spec_(&spec),
        parts_(std::make_unique<SavedParts>(rank.file_system, saved)) {}
  absl::Status CountRows(const TableSpec& spec, SavedTable& table) const;

  const Rank* rank_;
  const SavedModel* saved_;
  const ModelSpec* spec_;
  std::unique_ptr<SavedParts> parts_;
  std::vector<SavedTable> tables_;
};

}  // namespace tessera::engine
