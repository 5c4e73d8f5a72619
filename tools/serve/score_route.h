// POST /score: examples as JSON objects, each with an answer or an error of its own.
#pragma once

#include "tools/serve/messages.h"
#include "tools/serve/request_batch.h"
#include "tools/serve/served_model.h"

namespace tessera::engine::serve {

// Adds the number of examples that got an error to `bad_examples`.
absl::StatusOr<Response> AnswerScore(const ServedModel& served, const Request& request, RequestBatch& batch,
                                     uint64_t& bad_examples);

}  // namespace tessera::engine::serve
