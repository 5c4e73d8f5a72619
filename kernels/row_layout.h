// Where the parts of a table's row lie, in floats.
//
// A stored row is packed: the embedding, the wide weight, the embedding's optimizer state, the wide weight's.
// So is every row in host memory. A GPU pads its rows where that costs little, to move them 128 bits at a
// time: the embedding is followed by RowScalars, if the row has any, and then by the planes of state.
#pragma once

#include "kernels/formulas/host_device.h"

namespace tessera {

// The floats of a 128-bit access, and of a sector of a GPU's memory.
inline constexpr int kQuadFloats = 4;
inline constexpr int kSectorFloats = 8;

// What a row has beside its columns.
struct alignas(16) RowScalars {
  float wide;
  float wide_state[2];  // NOLINT(modernize-avoid-c-arrays): std::array is host-only.
  float accumulator;    // Of row-wise Adagrad.
};

struct RowLayout {
  int weight_floats = 0;
  int state_floats = 0;  // The embedding's.
  int state_start = 0;
  int wide_state_start = 0;
  int pitch = 0;
  bool is_padded = false;

  static RowLayout Packed(int weight_floats, int state_floats, int row_floats) {
    return {weight_floats, state_floats, weight_floats, weight_floats + state_floats, row_floats};
  }

  // For a packed row whose embedding has `dim` columns in `embedding_floats`. Rows start at sector borders,
  // or failing that at those of quads, unless that would make them over a fifth longer.
  RowLayout OnGpu(int dim, int embedding_floats) const {
    const bool is_rowwise = state_floats == 1;
    const int planes = is_rowwise ? 0 : state_floats;
    const bool has_scalars = pitch > embedding_floats + planes;
    for (int border = kSectorFloats; border >= kQuadFloats; border /= 2) {
      const int planes_start = embedding_floats + (has_scalars ? border : 0);
      if (dim == 0 || dim % border != 0 || embedding_floats % border != 0 ||
          5 * (planes_start + planes) > 6 * pitch) {
        continue;
      }
      return {weight_floats,        state_floats,          is_rowwise ? embedding_floats + 3 : planes_start,
              embedding_floats + 1, planes_start + planes, true};
    }
    return *this;
  }

  // Of float number `stored` of the packed row.
  TESSERA_HOST_DEVICE int PlaceOf(int stored) const {
    const int state = stored - weight_floats;
    if (state < 0) return stored;
    return state < state_floats ? state_start + state : wide_state_start + state - state_floats;
  }
};

}  // namespace tessera
