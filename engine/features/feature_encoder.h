#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/data/text_file.h"
#include "engine/features/encoded_row.h"
#include "engine/features/schema.h"

namespace tessera::engine {

struct EncoderOptions {
  enum class Labels : uint8_t {
    kTraining,    // Label and weight columns must be there.
    kEvaluation,  // Without a weight column, rows weigh 1.
    kNone,
  };
  Labels labels = Labels::kTraining;
  // These cells become the row's note, packed.
  std::vector<std::string> kept_columns;
  size_t max_row_bytes = 0;
};

RowFormat RowFormatOf(const FeatureSchema& schema, const EncoderOptions& options = {});

// Finds the schema's columns in each of the files, by name. `schema` must outlive the encoder.
absl::StatusOr<std::unique_ptr<RowEncoder>> CreateFeatureEncoder(const FeatureSchema& schema,
                                                                 const TextFiles& files,
                                                                 const EncoderOptions& options);

}  // namespace tessera::engine
