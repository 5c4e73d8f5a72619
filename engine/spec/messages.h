// How messages name settings. One that the reader might set stands in backticks, as `machine.timeout` or
// `machine.device=cpu`, so that each interface can put it in its own terms.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tessera::engine {

// The job's fields that `text` names, in order and each once.
std::vector<std::string> FieldsNamedIn(std::string_view text);

// `text` with flags for the settings in backticks.
std::string WithFlags(std::string_view text);
// The same with keywords, as Python writes them.
std::string WithKeywords(std::string_view text);

}  // namespace tessera::engine
