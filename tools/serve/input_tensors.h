// The inputs of a KServe request: a tensor for each column, as JSON or as bytes.
#pragma once

#include <string_view>

#include "tools/serve/request_batch.h"
#include "tools/serve/served_model.h"

namespace tessera::engine::serve {

// Fills the batch's values. `binary` is what follows the request's JSON, and must outlive them.
absl::Status ReadInputTensors(const ServedModel& served, dom::array inputs, std::string_view binary,
                              RequestBatch& batch);

}  // namespace tessera::engine::serve
