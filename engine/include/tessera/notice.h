#pragma once

#include <string>
#include <utility>
#include <vector>

namespace tessera {

// A note or a warning: a text for people, whose wording may change, with the facts that a program can go by.
struct Notice : std::string {
  // NOLINTBEGIN(google-explicit-constructor): so that a callback can be called with a plain text.
  Notice(std::string text = {}, std::string its_code = {}, std::vector<std::string> its_fields = {})
      : std::string(std::move(text)), code(std::move(its_code)), fields(std::move(its_fields)) {}
  Notice(const char* text) : std::string(text) {}
  // NOLINTEND(google-explicit-constructor)

  std::string code;                 // Such as "idle_setting". docs/library.md lists them.
  std::vector<std::string> fields;  // As in Status.
};

}  // namespace tessera
