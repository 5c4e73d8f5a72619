// The forward equations of docs/training.md.
#pragma once

#include <optional>

#include "tests/model/reference_model.h"

namespace tessera::engine::test {

// Without a place in the batch of that step, nothing drops out.
struct DropoutKey {
  int step = 0;
  std::optional<int> place;
};

Tape::Value ReferenceLogits(Tape& tape, const ModelSpec& spec, const Example& example, DropoutKey dropout);

}  // namespace tessera::engine::test
