// How a warp is laid over embeddings.
//
// First each lane finds out about an item of its own, such as a key or a row, so that those loads coalesce
// and do not wait for each other. Then teams of lanes go through the items' embeddings. The warp never parts
// ways round a shuffle: a team that has nothing to do is given a width of 0. What stays the same for long
// lies in shared memory, which leaves the registers to the loads that are in flight.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/sparse_operands.h"

namespace tessera::cuda {

// The warp's own `Count` values of a type, in shared memory.
template <typename T, int Count = kWarp>
__device__ T* OfWarp() {
  __shared__ alignas(T) char bytes[kBlockWarps * Count * sizeof(T)];  // NOLINT(modernize-avoid-c-arrays)
  return reinterpret_cast<T*>(bytes) + threadIdx.x / kWarp * Count;
}

// Replaces the warp's copy of a table.
__device__ inline const Table& LoadTable(const Table& table) {
  Table* copy = OfWarp<Table, 1>();
  __syncwarp();
  if (threadIdx.x % kWarp < sizeof(Table) / sizeof(uint4))
    reinterpret_cast<uint4*>(copy)[WarpLane()] = reinterpret_cast<const uint4*>(&table)[WarpLane()];
  __syncwarp();
  return *copy;
}

// The columns of a lane that one access moves, where they are aligned.
struct alignas(16) Quad {
  float at[kQuadFloats];  // NOLINT(modernize-avoid-c-arrays): std::array is host-only.
};

// In global memory. The compiler may split a plain access into four.
__device__ inline Quad LoadQuad(const float* from) {
  Quad quad;
  asm volatile("ld.global.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(quad.at[0]), "=f"(quad.at[1]), "=f"(quad.at[2]), "=f"(quad.at[3])
               : "l"(from));
  return quad;
}
__device__ inline void StoreQuad(const Quad& quad, float* to) {
  asm volatile("st.global.v4.f32 [%4], {%0, %1, %2, %3};" ::"f"(quad.at[0]), "f"(quad.at[1]), "f"(quad.at[2]),
               "f"(quad.at[3]), "l"(to)
               : "memory");
}

// Teams of `Lanes`, each lane with `Quads` of an embedding at a time. In an aligned table a quad is four
// neighbouring columns. Otherwise neighbouring lanes have neighbouring columns. Even wide aligned rows have
// only eight lanes, which fill a cache line: the warp then has four rows in flight, and they share its
// overhead.
template <int LeastDim, int Lanes, int Quads, bool IsAligned>
struct WidthClass {
  static constexpr int kLanes = Lanes;
  static constexpr int kQuads = Quads;
  static constexpr int kTeams = kWarp / Lanes;
  static constexpr int kColumns = kQuadFloats * Quads * Lanes;  // At a time.
  static constexpr bool kTakesPasses = Lanes == kWarp;
  // The rows or gradients that a team asks for before it waits for the first.
  static constexpr int kInFlight = Lanes * Quads < kLoadsInFlight ? Lanes : CeilDiv(kLoadsInFlight, Quads);

  static constexpr int kMostDim = kTakesPasses ? kMaxEmbeddingDim : kColumns;
  static constexpr uint32_t kBit = 1U << WidthClassOf(LeastDim, IsAligned);
  static_assert(WidthClassOf(kMostDim, IsAligned) == WidthClassOf(LeastDim, IsAligned) &&
                (LeastDim == 0 ||
                 WidthClassOf(LeastDim - 1, IsAligned) != WidthClassOf(LeastDim, IsAligned)));

  __device__ static bool Takes(const TableSet& tables, uint32_t number) {
    const Table& table = tables.tables[number];
    return tables.width_classes == kBit ||
           (table.dim >= LeastDim && table.dim <= kMostDim && table.is_aligned == IsAligned);
  }

  // A lane's place in one pass over kColumns of the embeddings.
  struct Pass {
    int column;  // Its first.
    int left;    // From there to the embedding's end.

    __device__ static constexpr int Offset(int quad, int j) {
      return kQuadFloats * Lanes * quad + (IsAligned ? j : Lanes * j);
    }
    __device__ bool Has(int quad) const {
      return (!kTakesPasses && kQuadFloats * Lanes * (quad + 1) <= LeastDim) || Offset(quad, 0) < left;
    }

    // These two call their bodies for what the lane has of the embedding: body(quad), and body(j).
    template <typename Body>
    __device__ void ForEachQuad(const Body& body) const {
#pragma unroll
      for (int quad = 0; quad < Quads; ++quad) {
        if (Has(quad)) body(quad);
      }
    }
    template <typename Body>
    __device__ void ForEachColumn(int quad, const Body& body) const {
#pragma unroll
      for (int j = 0; j < kQuadFloats; ++j) {
        if (IsAligned || Offset(quad, j) < left) body(j);
      }
    }

    // These four require that it has the quad.
    __device__ Quad Load(const float* embedding, int quad) const {
      const float* own = embedding + column;
      if constexpr (IsAligned) return LoadQuad(own + Offset(quad, 0));
      Quad values{};
      ForEachColumn(quad, [&](int j) { values.at[j] = own[Offset(quad, j)]; });
      return values;
    }
    __device__ Quad Load(const HalfBits* embedding, int quad) const {
      const HalfBits* own = embedding + column;
      if constexpr (IsAligned) {
        const uint2 bits = *reinterpret_cast<const uint2*>(own + Offset(quad, 0));
        return {{FromHalf(bits.x), FromHalf(bits.x >> 16), FromHalf(bits.y), FromHalf(bits.y >> 16)}};
      }
      Quad values{};
      ForEachColumn(quad, [&](int j) { values.at[j] = FromHalf(own[Offset(quad, j)]); });
      return values;
    }
    __device__ void Store(const Quad& values, float* embedding, int quad) const {
      float* own = embedding + column;
      if constexpr (IsAligned) {
        StoreQuad(values, own + Offset(quad, 0));
      } else {
        ForEachColumn(quad, [&](int j) { own[Offset(quad, j)] = values.at[j]; });
      }
    }
    __device__ void StoreRounded(const Quad& values, uint32_t seed, HalfBits* embedding, int quad) const {
      HalfBits* own = embedding + column;
      const auto bits_of = [&](int j) -> uint32_t {
        return RandomHalf(values.at[j], KeyedNoise(seed, column + Offset(quad, j)));
      };
      if constexpr (IsAligned) {
        *reinterpret_cast<uint2*>(own + Offset(quad, 0)) = {bits_of(0) | bits_of(1) << 16,
                                                            bits_of(2) | bits_of(3) << 16};
      } else {
        ForEachColumn(quad, [&](int j) { own[Offset(quad, j)] = bits_of(j); });
      }
    }
  };

  __device__ static int Lane() { return static_cast<int>(threadIdx.x % Lanes); }
  __device__ static int TeamInWarp() { return static_cast<int>(threadIdx.x % kWarp / Lanes); }

  __device__ static Pass PassFrom(int first, int dim) {
    const int column = first + (IsAligned ? kQuadFloats : 1) * Lane();
    return {column, dim - column};
  }
  // Calls body(pass) for each kColumns of `dim`, and at least once.
  template <typename Body>
  __device__ static void ForEachPass(int dim, const Body& body) {
    int first = 0;
#pragma unroll 1
    do {
      body(PassFrom(first, dim));
    } while (kTakesPasses && (first += kColumns) < dim);
  }

  // Over the team, with the same bits in every lane.
  __device__ static float Sum(float value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(kWholeWarp, value, distance);
    return value;
  }
};

template <typename... Classes, typename LaunchClass>
cudaError_t LaunchThoseInUse(const TableSet& tables, const LaunchClass& launch) {
  static_assert((Classes::kBit | ...) + 1 == 2U << WidthClassOf(kMaxEmbeddingDim, true));
  cudaError_t error = cudaSuccess;
  ((error = error == cudaSuccess && (tables.width_classes & Classes::kBit) != 0 ? launch(Classes()) : error),
   ...);
  return error;
}

// Returns the first error of launch(WidthClass), for each class that the tables have.
template <typename LaunchClass>
cudaError_t LaunchEachClass(const TableSet& tables, const LaunchClass& launch) {
  return LaunchThoseInUse<WidthClass<0, 1, 1, false>, WidthClass<5, 8, 1, false>,
                          WidthClass<33, kWarp, 1, false>, WidthClass<0, 2, 1, true>,
                          WidthClass<9, 4, 1, true>, WidthClass<17, 8, 1, true>, WidthClass<33, 8, 2, true>,
                          WidthClass<65, 8, 4, true>, WidthClass<129, kWarp, 1, true>>(tables, launch);
}

// The items of lanes [first, end).
struct Items {
  int first;
  int end;

  __device__ bool HasOwn() const { return WarpLane() >= first && WarpLane() < end; }
};

// In place of the table of a lane without an item.
inline constexpr uint32_t kNoTable = ~0U;

// Calls body(table, its number, items) for each run of the lanes' items that are of one table of
// the class.
template <typename Class, typename Body>
__device__ void ForEachTable(const TableSet& tables, const uint32_t& own_table, const Body& body) {
  for (unsigned left = LanesWith(own_table != kNoTable && Class::Takes(tables, own_table)); left != 0;) {
    const int first = FirstLane(left);
    const uint32_t number = FromLane(first, own_table);
    const unsigned others = LanesWith(own_table != number) & kWholeWarp << first;
    left = others == 0 ? 0 : left & kWholeWarp << FirstLane(others);
    body(LoadTable(tables.tables[number]), number, Items{first, others == 0 ? kWarp : FirstLane(others)});
  }
}

// What a lane has found for its team to add: a row, or a gradient.
struct alignas(16) Term {
  const float* columns = nullptr;  // Null if there is none.
  float weight = 0;
  float wide = 0;  // Already weighted.
};

// A lane's columns of a sum of terms, and their wide value. Products are fused in so many words, or else the
// bits would depend on which loop has added a term.
template <typename Class>
class TermSum {
 public:
  using Pass = typename Class::Pass;

  __device__ explicit TermSum(Pass pass) : pass_(pass) {}

  // Each lane of the warp gives its own.
  __device__ void SetTerms(const Term& own) {
    __syncwarp();
    terms()[Class::Lane() * Class::kTeams] = own;
    __syncwarp();
  }
  __device__ const Term& term(int owner) const { return terms()[owner * Class::kTeams]; }

  // Adds those of `Count` of the team's lanes, from `owner` on. Their columns are of type `Value`.
  template <typename Value, int Count>
  __device__ void AddSome(int owner) {
    constexpr int kAtOnce = Class::kQuads < 2 ? 1 : 2;  // More would not fit in the registers beside the sum.
    Term own[Count];                                    // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
    for (int k = 0; k < Count; ++k) wide += (own[k] = term(owner + k)).wide;
    if (Count == 1 && own[0].columns == nullptr) return;
#pragma unroll
    for (int first = 0; first < Class::kQuads; first += kAtOnce) {
      Quad loaded[Count][kAtOnce] = {};  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
      for (int i = 0; i < Count * kAtOnce; ++i) {
        const auto* columns = reinterpret_cast<const Value*>(own[i / kAtOnce].columns);
        const int quad = first + i % kAtOnce;
        if (columns != nullptr && pass_.Has(quad))
          loaded[i / kAtOnce][i % kAtOnce] = pass_.Load(columns, quad);
      }
#pragma unroll
      for (int i = 0; i < Count * kAtOnce; ++i) {
#pragma unroll
        for (int j = 0; j < kQuadFloats; ++j)
          Add(first + i % kAtOnce, j, own[i / kAtOnce].weight, loaded[i / kAtOnce][i % kAtOnce].at[j]);
      }
    }
  }
  // At least those of the first `count`, in their order.
  __device__ void AddFirst(int count) {
    int owner = 0;
#pragma unroll 1
    do {
      AddSome<float, Class::kInFlight>(owner);
    } while (Class::kInFlight < Class::kLanes && (owner += Class::kInFlight) < count);
  }
  __device__ void Add(int quad, int j, float weight, float value) {
    quads[quad].at[j] = fmaf(weight, value, quads[quad].at[j]);
  }

  __device__ void Store(float* embedding) const {
    pass_.ForEachQuad([&](int quad) { pass_.Store(quads[quad], embedding, quad); });
  }

  Quad quads[Class::kQuads] = {};  // NOLINT(modernize-avoid-c-arrays)
  float wide = 0;

 private:
  __device__ static Term* terms() { return OfWarp<Term>() + Class::TeamInWarp(); }

  Pass pass_;
};

}  // namespace tessera::cuda
