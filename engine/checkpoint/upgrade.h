#pragma once

#include <string>

#include "proto/checkpoint.pb.h"

namespace tessera::engine {

// Makes a manifest of an earlier version say the same in today's fields, so that nothing else need know of
// versions. `text` is what it was parsed from.
void UpgradeManifest(const std::string& text, pb::Manifest& manifest);

// Versions 2 and 3 have a name where input.encoding is now a string, which would not parse.
std::string WithQuotedEncoding(const std::string& text);

}  // namespace tessera::engine
