// Reading and writing the JSON of requests.
#pragma once

#include <simdjson.h>

#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "tessera/examples.h"

namespace tessera::engine::serve {

namespace dom = simdjson::dom;

// The result lasts until `parser` is used again. Python's NaN is read as null.
absl::StatusOr<dom::element> ParseJson(std::string_view text, dom::parser& parser);

inline bool IsScalar(dom::element element) { return !element.is_array() && !element.is_object(); }
// Missing for null, and for what is no scalar.
Value ValueOf(dom::element scalar);

// With the fewest digits that read back.
void AppendJsonNumber(double number, std::string& json);
void AppendJsonNumber(float number, std::string& json);
void AppendJsonValue(const Value& value, std::string& json);
// {"error": why}. It may quote bytes that are not UTF-8.
void AppendJsonError(std::string_view why, std::string& json);

}  // namespace tessera::engine::serve
