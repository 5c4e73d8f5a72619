// The answers of KServe's v2 protocol over HTTP, with its extension for binary tensors.
#pragma once

#include <string>

#include "tools/serve/messages.h"
#include "tools/serve/request_batch.h"
#include "tools/serve/served_model.h"

namespace tessera::engine::serve {

// A reload does not change it, so that no caller who names it fails.
inline constexpr const char* kModelVersion = "1";

Response ServerMetadata();
Response ModelMetadata(const ServedModel& served, const std::string& name);

// A tensor has no place for an error, so a bad example fails the request. Adds their number to
// `bad_examples`.
absl::StatusOr<Response> AnswerInfer(const ServedModel& served, const std::string& name,
                                     const Request& request, RequestBatch& batch, uint64_t& bad_examples);

}  // namespace tessera::engine::serve
