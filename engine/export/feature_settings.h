#pragma once

#include <string>

#include "engine/embedding/tiers/row_codec.h"
#include "engine/model/model_spec.h"
#include "engine/model/seen_ranges.h"

namespace tessera::engine {

// Of the names of a table's tensors in an export.
std::string TablePrefix(size_t table);

// An export's features.json: all but the weights that scoring in another language needs. See docs/export.md.
std::string FeatureSettingsJson(const ModelSpec& spec, const SeenRanges& seen, int64_t step,
                                RowPrecision precision);

}  // namespace tessera::engine
