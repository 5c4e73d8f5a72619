#pragma once

#include <string>

namespace tessera::engine::test {

// Tests add their own flags to a fixture's usual ones, and the program refuses a second value. This leaves
// only the last in each command of a shell's line.
std::string WithoutOverriddenFlags(const std::string& line);

}  // namespace tessera::engine::test
