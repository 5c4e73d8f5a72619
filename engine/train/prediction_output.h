// Predictions on their way from every rank into one file: CSV, JSON Lines or Parquet.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/batches/batch.h"
#include "engine/data/text_file.h"
#include "engine/features/schema.h"
#include "engine/io/table_writer.h"

namespace tessera::engine {

struct PredictionTarget {
  WritableFile& file;  // Only the first rank writes to it, and does not commit it.
  std::string name;    // Its ending picks the format.
  // Otherwise, in CSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
  bool keeps_exact = false;
};

// The input's columns that go into the output.
struct KeptColumns {
  // It adds exact copies of Parquet's columns to `files`, where the target can hold those.
  static absl::StatusOr<KeptColumns> Bind(FileSystem& file_system, const PredictionTarget& target,
                                          std::span<const std::string> names, TextFiles& files);

  std::vector<std::string> read;  // In the layouts.
  std::vector<OutputColumn> written;
};

class PredictionWriter {
 public:
  // For rows whose notes have the columns `kept.read`. `features` must outlive it. It writes nothing yet.
  static absl::StatusOr<std::unique_ptr<PredictionWriter>> Create(const PredictionTarget& target,
                                                                  const KeptColumns& kept,
                                                                  const FeatureSchema& features);

  virtual ~PredictionWriter() = default;
  // The most that it holds beside what Encode gives.
  virtual uint64_t Footprint(size_t /*max_row_bytes*/) const { return 0; }
  // On any rank: for each row, the cells of its note and then its prediction.
  virtual std::string Encode(const Batch& batch) = 0;
  // How many cells that has guarded.
  virtual int64_t changed_cells() const { return 0; }
  // On the first rank.
  virtual absl::Status Write(std::string_view encoded) = 0;
  virtual absl::Status Finish() = 0;
};

}  // namespace tessera::engine
