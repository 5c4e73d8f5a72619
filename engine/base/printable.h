#pragma once

#include <string>
#include <string_view>

namespace tessera::engine {

// `text` with all that would steer a terminal spelled out, but for line feeds. JSON and a job's text keep
// their meaning.
std::string Printable(std::string_view text);

}  // namespace tessera::engine
