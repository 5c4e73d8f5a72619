#pragma once

#include <string>
#include <vector>

namespace tessera {

// A note or a warning: a text for people, whose wording may change, with the facts that a program can go by.
struct Notice : std::string {
  std::string code;                 // Such as "idle_setting". docs/library.md lists them.
  std::vector<std::string> fields;  // As in Status.
};

}  // namespace tessera
