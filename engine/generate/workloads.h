// Synthetic data whose labels come from a known model, so that the best possible AUC is known too.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/formulas/keyed_random.h"

namespace tessera {

// A stream of random numbers that is the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(KeyedRandom(seed, 0)) {}

  // In (0, 1).
  double Uniform() { return (static_cast<double>(KeyedRandom(seed_, thrown_++) >> 12) + 0.5) * 0x1p-52; }
  uint64_t Below(uint64_t count) { return static_cast<uint64_t>(Uniform() * static_cast<double>(count)); }
  double Normal();
  int Poisson(double mean);
  // A rank below `count`, with a probability that falls as its power -`exponent`.
  uint64_t PowerLaw(uint64_t count, double exponent);

 private:
  uint64_t seed_;
  uint64_t thrown_ = 0;
};

// The two parts of a row's planted logit, before they are scaled.
struct PlantedTerms {
  double main = 0;         // What a linear model can learn.
  double interaction = 0;  // Products of two columns.
};

class Workload {
 public:
  virtual ~Workload() = default;
  // With its line feed; empty if the format has none.
  virtual std::string Header() const = 0;
  // Appends a row's cells after the label, each behind its delimiter.
  virtual PlantedTerms AppendRow(Dice& dice, std::string& text) = 0;
  // With covering ids: the rows it takes to reach every table row.
  virtual uint64_t RowsToCover() const = 0;
};

std::vector<std::string> WorkloadNames();

// Null for an unknown name. With `cover_all_rows`, ids walk through every bucket of the workload's tables
// instead of following its skew.
std::unique_ptr<Workload> CreateWorkload(const std::string& name, bool cover_all_rows);

}  // namespace tessera
