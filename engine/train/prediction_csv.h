// Predictions as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.
#pragma once

#include <span>
#include <string>

#include "engine/batches/batch.h"
#include "engine/features/schema.h"

namespace tessera::engine {

std::string CsvHeader(std::span<const std::string> kept_columns, const LabelSpec& label);
// A line for each row: the cells of its note, and then its prediction.
std::string CsvLines(const Batch& batch, const FeatureSchema& features);

}  // namespace tessera::engine
