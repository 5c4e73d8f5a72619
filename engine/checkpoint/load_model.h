#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/row_transfer.h"
#include "engine/comm/rank.h"
#include "engine/model/model.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

// The range tables that a saved model's features need.
absl::StatusOr<IpRangeTables> LoadIpRanges(FileSystem& file_system, const std::string& directory,
                                           const pb::Manifest& manifest);

// A saved model, to be loaded on any number of ranks, however many saved it.
class ModelLoader {
 public:
  // Checks the manifest against the spec, and counts the rows that each rank would get of a split table.
  // Every rank calls it. The references must outlive the loader.
  static absl::StatusOr<ModelLoader> Open(const Rank& rank, const std::string& directory,
                                          const pb::Manifest& manifest, const ModelSpec& spec);

  uint64_t RowsIn(size_t table, KeyShare share) const;

  // `model` is started, has no rows yet, and has room for RowsIn.
  absl::Status Load(Backend& backend, Model& model, const RowTransfer& transfer) const;

 private:
  struct SavedTable {
    std::vector<const pb::Section*> sections;
    std::vector<uint64_t> rows;  // By key modulo the ranks.
  };

  ModelLoader(const Rank& rank, std::string directory, const pb::Manifest& manifest)
      : rank_(&rank), directory_(std::move(directory)), manifest_(&manifest) {}
  absl::Status Mismatch(const std::string& name) const;
  absl::Status CountRows(const TableSpec& spec, SavedTable& table) const;
  absl::Status ReadTensors(const DenseWeights& weights) const;

  const Rank* rank_;
  std::string directory_;
  const pb::Manifest* manifest_;
  std::vector<SavedTable> tables_;
};

}  // namespace tessera
